#include "algorithms/supervised.h"

#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/supervised_step.h"

namespace ebb::detail {
namespace {

using Tally = Objective::Tally;

/// The Bradley-Terry loss. `score` gives a value for each sample, and in each pair the chosen one
/// comes first.
Objective preference_objective(const TrajectoryBatch& batch, const LossBySource& by_source,
                               const Role::Head& score) {
  const int64_t pairs = batch.size() / 2;
  const auto loss = [pairs, &by_source, score](const Microbatch& microbatch, const Tensor& states,
                                               const Tally& tally) {
    const std::vector<Tensor> scores = score(microbatch, states).view({-1, 2}).unbind(1);
    const Tensor margins = scores[0] - scores[1];
    const Tensor losses = preference_loss(margins);
    return tally(losses.sum() / pairs,
                 LossBySource::after({margins > 0, margins, scores[0]}, losses,
                                     by_source.factors(microbatch), {0, losses.numel()}));
  };
  return {by_source.after({"policy/accuracy", "reward/margin", "reward/mean"}), pairs, loss};
}

class Sft : public Supervised {
 public:
  explicit Sft(Aggregation aggregation)
      : Supervised(ExampleKind::kDemonstrations), aggregation_(aggregation) {}

  std::vector<RoleSpec> roles() const override { return {{.name = kPolicyRole, .trained = true}}; }

 private:
  TrajectoryBatch batch_of(const Role& /*policy*/, const Examples& examples,
                           const Indices& chosen) const override {
    TrajectoryBatch batch;
    for (const int64_t index : chosen) {
      const auto [tokens, trained] = examples.demonstration(index);
      const TokenSpan all(tokens);
      int64_t next = trained.front().begin;
      batch.add_group(all.first(next), {all.subspan(next)});
      for (const Range span : trained) {
        for (; next < span.end; ++next) batch.loss_mask.push_back(span.contains(next));
      }
      batch.loss_mask.resize(batch.response_tokens(), false);
    }
    return batch;
  }

  Objective objective(const Role& policy, const TrajectoryBatch& batch) const override {
    const Tensor all_weights = loss_weight_column(batch, {0, batch.size()}, aggregation_);
    const auto loss = [this, &policy, all_weights](const Microbatch& microbatch,
                                                   const Tensor& states, const Tally& tally) {
      const LanguageModel& model = policy.language_model();
      const Tensor weights = microbatch.take(all_weights);
      const Tensor factors = by_source().factors(microbatch);
      const auto of_chunk = [&](Range rows, const Logprobs& scores) {
        return tally(
            -scores.logprob.dot(part_of(weights, rows)),
            LossBySource::after({scores.entropy}, -scores.logprob.detach(), factors, rows));
      };
      return at::GradMode::is_enabled()
                 ? model.loss(states, microbatch.targets(), full_softmax(policy), of_chunk)
                 : of_chunk({0, weights.numel()},
                            model.logprobs(states, microbatch.targets(), full_softmax(policy)));
    };
    return {by_source().after({"policy/entropy"}), batch.loss_tokens(), loss};
  }

  Aggregation aggregation_;
};

class Dpo : public Supervised {
 public:
  explicit Dpo(double beta) : Supervised(ExampleKind::kPreferences), beta_(beta) {}

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .trained = true}, {.name = kReferenceRole}};
  }

 private:
  TrajectoryBatch batch_of(const Role& /*policy*/, const Examples& examples,
                           const Indices& chosen) const override {
    TrajectoryBatch batch;
    for (const int64_t index : chosen) {
      const Preference pair = examples.preference(index);
      batch.add_group(pair.prompt, {pair.chosen, pair.rejected});
    }
    batch.keep_pairs();
    return batch;
  }

  Stages column_stages(const StageContext& context) override {
    return {logprobs_stage(context.roles.at(kReferenceRole), "reference",
                           full_softmax(context.roles.policy()),
                           &TrajectoryBatch::reference_logprobs)};
  }

  Objective objective(const Role& policy, const TrajectoryBatch& batch) const override {
    return preference_objective(
        batch, by_source(),
        [this, &policy, &batch](const Microbatch& microbatch, const Tensor& states) {
          const Tensor logprobs = policy.language_model()
                                      .logprobs(states, microbatch.targets(), full_softmax(policy))
                                      .logprob;
          return microbatch.response_sums(logprobs - microbatch.take(batch.reference_logprobs)) *
                 beta_;
        });
  }

  double beta_;
};

class RewardModelTraining : public Supervised {
 public:
  RewardModelTraining() : Supervised(ExampleKind::kPreferences) {}

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .head = HeadKind::kScalar, .trained = true}};
  }

 private:
  TrajectoryBatch batch_of(const Role& policy, const Examples& examples,
                           const Indices& chosen) const override {
    TrajectoryBatch batch;
    for (const int64_t index : chosen) {
      const Preference pair = examples.preference(index);
      for (const Tokens* response : {&pair.chosen, &pair.rejected}) {
        Tokens whole = pair.prompt;
        whole.insert(whole.end(), response->begin(), response->end());
        batch.add_scored(policy.scalar_model().needed_part(whole));
      }
    }
    batch.keep_pairs();
    return batch;
  }

  Objective objective(const Role& policy, const TrajectoryBatch& batch) const override {
    return preference_objective(batch, by_source(),
                                [&policy](const Microbatch&, const Tensor& states) {
                                  return policy.scalar_model().scores(states);
                                });
  }
};

}  // namespace

std::unique_ptr<TrainingAlgorithm> make_supervised(const AlgorithmOptions& options) {
  if (options.name == Algorithm::kSft) return std::make_unique<Sft>(options.aggregation);
  if (options.name == Algorithm::kDpo) return std::make_unique<Dpo>(options.beta);
  return std::make_unique<RewardModelTraining>();
}

}  // namespace ebb::detail
