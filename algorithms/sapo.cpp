// SAPO, soft adaptive policy optimization. A sigmoid gate takes the place of PPO's clip, so a
// token's gradient fades as its ratio leaves 1. It fades faster for a negative advantage.
#include "algorithms/bundled.h"
#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/registry.h"

namespace ebb::detail {
namespace {

class SapoLoss : public PolicyLoss {
 public:
  explicit SapoLoss(Section& settings) {
    settings.read("tau_positive", tau_positive_, bounds::kPositive);
    settings.read("tau_negative", tau_negative_, bounds::kPositive);
    if (settings.has("dual_clip")) settings.refuse("sapo has no dual_clip");
  }

  Tensor per_token(const Tensor& logprobs, const Tensor& old_logprobs, const Tensor& advantages,
                   ClipRule /*clip*/) const override {
    const Tensor tau =
        at::full_like(advantages, tau_negative_).masked_fill(advantages > 0, tau_positive_);
    return -4 / tau * (tau * (probability_ratio(logprobs, old_logprobs) - 1)).sigmoid() *
           advantages;
  }

  Tensor clipped(const Tensor& logprobs, const Tensor& /*old_logprobs*/,
                 const Tensor& /*advantages*/, ClipRule /*clip*/) const override {
    return at::zeros_like(logprobs);
  }

 private:
  double tau_positive_ = 1;
  double tau_negative_ = 1.05;
};

}  // namespace

void register_sapo() {
  register_policy_loss("sapo", AlgorithmOptions::defaults_of(Algorithm::kGrpo),
                       [](Section& settings) { return std::make_shared<SapoLoss>(settings); });
}

}  // namespace ebb::detail
