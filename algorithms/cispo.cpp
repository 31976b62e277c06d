// CISPO, of MiniMax-M1. It clips a token's importance weight and not its gradient, so a token whose
// probability has moved far still learns.
#include "algorithms/bundled.h"
#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/registry.h"

namespace ebb::detail {
namespace {

class CispoLoss : public PolicyLoss {
 public:
  Tensor per_token(const Tensor& logprobs, const Tensor& old_logprobs, const Tensor& advantages,
                   ClipRule clip) const override {
    const Tensor ratio = probability_ratio(logprobs.detach(), old_logprobs);
    return -ratio.clamp(1 - clip.low, 1 + clip.high) * advantages * logprobs;
  }

  Tensor clipped(const Tensor& logprobs, const Tensor& old_logprobs, const Tensor& /*advantages*/,
                 ClipRule clip) const override {
    const Tensor ratio = probability_ratio(logprobs, old_logprobs);
    return (ratio < 1 - clip.low) | (ratio > 1 + clip.high);
  }
};

}  // namespace

void register_cispo() {
  AlgorithmOptions defaults = AlgorithmOptions::defaults_of(Algorithm::kGrpo);
  defaults.aggregation = Aggregation::kTokenMean;
  defaults.clip = {.low = 1, .high = 4};
  register_policy_loss("cispo", defaults, [](Section& settings) {
    if (settings.has("dual_clip")) settings.refuse("cispo has no dual_clip");
    return std::make_shared<CispoLoss>();
  });
}

}  // namespace ebb::detail
