// KTO. A desirable response is pushed above a baseline, and an undesirable one below it. The
// baseline estimates the KL divergence from each prompt with the response to the prompt before it.
#include "algorithms/bundled.h"
#include "algorithms/registry.h"
#include "algorithms/supervised_step.h"

namespace ebb::detail {
namespace {

/// This column is 1 at the first token of a desirable response, and otherwise 0.
const std::string kDesirable = "desirable";

TrajectoryBatch mismatched_pairs(const TrajectoryBatch& batch, int64_t most_tokens) {
  TrajectoryBatch mismatched;
  for (int64_t i = 0; i < batch.size(); ++i) {
    int64_t other = (i + batch.size() - 1) % batch.size();
    while (other != i && std::ranges::equal(batch.prompt(other), batch.prompt(i))) {
      other = (other + batch.size() - 1) % batch.size();
    }
    const TokenSpan response = batch.response(other);
    const int64_t room = most_tokens - std::ssize(batch.prompt(i));
    mismatched.add_group(batch.prompt(i), {response.first(std::min(room, std::ssize(response)))});
  }
  return mismatched;
}

class Kto : public Supervised {
 public:
  explicit Kto(Section& settings) : Supervised(ExampleKind::kFeedback) {
    settings.read("beta", beta_, bounds::kPositive);
    settings.read("desirable_weight", desirable_weight_, bounds::kNotNegative);
    settings.read("undesirable_weight", undesirable_weight_, bounds::kNotNegative);
  }

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .trained = true}, {.name = kReferenceRole}};
  }

 private:
  TrajectoryBatch batch_of(const Role& /*policy*/, const Examples& examples,
                           const Indices& chosen) const override {
    TrajectoryBatch batch;
    std::vector<float> desirable;
    for (const int64_t index : chosen) {
      const Preference example = examples.preference(index);
      batch.add_group(example.prompt, {example.chosen.empty() ? example.rejected : example.chosen});
      desirable.push_back(example.chosen.empty() ? 0 : 1);
      desirable.resize(batch.response_tokens());
    }
    batch.columns[kDesirable] = at::tensor(desirable);
    return batch;
  }

  Stages column_stages(const StageContext& context) override {
    if (context.train.examples_per_step < 2) {
      throw SettingError("train.examples_per_step",
                         "kto needs at least 2, to estimate its baseline");
    }
    Role& policy = context.roles.policy();
    Role& reference = context.roles.at(kReferenceRole);
    const auto mismatched_logprob = [rule = full_softmax(policy), limit = context.longest_example](
                                        Role& role, const TrajectoryBatch& batch) {
      const Tensor logprobs = role.logprobs(mismatched_pairs(batch, limit), rule);
      return logprobs.sum(at::kDouble).item<double>() / static_cast<double>(batch.size());
    };
    return {
        {reference.inference_phase("reference"),
         [=, this, &policy, &reference](TrajectoryBatch& batch, Metrics&) {
           batch.reference_logprobs = reference.logprobs(batch, full_softmax(policy));
           baseline_ = -mismatched_logprob(reference, batch);
         }},
        {policy.inference_phase("baseline"), [=, this, &policy](TrajectoryBatch& batch, Metrics&) {
           baseline_ = std::max(baseline_ + mismatched_logprob(policy, batch), 0.0);
         }}};
  }

  Objective objective(const Role& policy, const TrajectoryBatch& batch) const override {
    const auto loss = [this, &policy, &batch](const Microbatch& microbatch, const Tensor& states,
                                              const Objective::Tally& tally) {
      const Tensor logprobs = policy.language_model()
                                  .logprobs(states, microbatch.targets(), full_softmax(policy))
                                  .logprob;
      const Tensor log_ratios =
          microbatch.response_sums(logprobs - microbatch.take(batch.reference_logprobs));
      const Tensor desirable =
          microbatch.response_sums(microbatch.take(batch.columns.at(kDesirable)));
      const Tensor margins = (2 * desirable - 1) * (log_ratios - baseline_) * beta_;
      const Tensor losses =
          (desirable * desirable_weight_ + (1 - desirable) * undesirable_weight_) *
          (-margins).sigmoid();
      const std::vector<Tensor> measures = {margins > 0, margins, log_ratios * beta_,
                                            at::full_like(margins, baseline_)};
      return tally(losses.sum() / batch.size(),
                   LossBySource::after(measures, losses, by_source().factors(microbatch),
                                       {0, losses.numel()}));
    };
    return {by_source().after({"policy/accuracy", "reward/margin", "reward/mean", "kl"}),
            batch.size(), loss};
  }

  double beta_ = 0.1;
  double desirable_weight_ = 1;
  double undesirable_weight_ = 1;
  double baseline_ = 0;  // That of the current batch.
};

}  // namespace

void register_kto() { register_algorithm<Kto>("kto"); }

}  // namespace ebb::detail
