#include "algorithms/supervised.h"

#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/stages.h"

namespace ebb::detail {
namespace {

using Tally = Objective::Tally;

/// The softmax spans all of the head's rows, as in `transformers`, since nothing is sampled.
SoftmaxRule full_softmax(const Role& role) { return {role.model().config().vocab_size}; }

/// The Bradley-Terry loss. `score` gives a value for each sample, and in each pair the chosen one
/// comes first.
Objective preference_objective(const TrajectoryBatch& batch, const Role::Head& score) {
  const int64_t pairs = batch.size() / 2;
  return {{"policy/accuracy", "reward/margin", "reward/mean"},
          pairs,
          [pairs, score](const Microbatch& microbatch, const Tensor& states, const Tally& tally) {
            const std::vector<Tensor> scores = score(microbatch, states).view({-1, 2}).unbind(1);
            const Tensor margins = scores[0] - scores[1];
            return tally(preference_loss(margins).sum() / pairs, {margins > 0, margins, scores[0]});
          }};
}

/// An algorithm that makes one update of the policy in each step, on fixed examples.
class Supervised : public TrainingAlgorithm {
 public:
  explicit Supervised(AlgorithmOptions options) : options_(std::move(options)) {}

  ExampleKind examples() const final { return options_.examples(); }

  Stages stages(const StageContext& context, int64_t step) final {
    Role& policy = context.roles.policy();
    const auto load = [this, &policy, context, step](TrajectoryBatch& batch, Metrics& metrics) {
      batch = batch_of(policy, context.examples.train(),
                       context.examples.indices_for(step, context.train.examples_per_step));
      // Every job has these metrics, so that one dashboard serves all.
      for (const char* name : {"reward/mean", "kl", "rollout/logprob_gap"}) metrics.set(name, 0.0);
    };
    Stages stages = {{std::nullopt, load}};
    stages += column_stages(context.roles);
    return stages += update_stages(context, policy, step,
                                   [this, &policy](const TrajectoryBatch& batch, Range) {
                                     return objective(policy, batch);
                                   });
  }

  Stages validation_stages(const StageContext& context) final {
    Role& policy = context.roles.policy();
    const auto load = [this, &policy, context](TrajectoryBatch& batch, Metrics&) {
      const Examples& examples = context.examples.validation();
      batch = batch_of(policy, examples, all_indices(examples.size()));
    };
    const auto validate = [this, &policy](TrajectoryBatch& batch, Metrics& metrics) {
      const Objective measured = objective(policy, batch);
      const std::vector<double> totals = measure(policy, measured, batch);
      metrics.set("val/loss", totals[0]);
      for (size_t i = 0; i < measured.measures.size(); ++i) {
        const std::string& name = measured.measures[i];
        metrics.set("val/" + (name.starts_with("policy/") ? name.substr(name.find('/') + 1) : name),
                    totals[1 + i]);
      }
    };
    Stages stages = {{std::nullopt, load}};
    stages += column_stages(context.roles);
    return stages += {policy.inference_phase("validation"), validate};
  }

 protected:
  virtual TrajectoryBatch batch_of(const Role& policy, const Examples& examples,
                                   const Indices& chosen) const = 0;

  /// The stages that compute the columns which the objective reads.
  virtual Stages column_stages(Roles& /*roles*/) const { return {}; }

  virtual Objective objective(const Role& policy, const TrajectoryBatch& batch) const = 0;

  const AlgorithmOptions& options() const { return options_; }

 private:
  AlgorithmOptions options_;
};

class Sft : public Supervised {
 public:
  using Supervised::Supervised;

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
    const Tensor all_weights = loss_weight_column(batch, {0, batch.size()}, options().aggregation);
    const auto loss = [&policy, all_weights](const Microbatch& microbatch, const Tensor& states,
                                             const Tally& tally) {
      const LanguageModel& model = policy.language_model();
      const Tensor weights = microbatch.take(all_weights);
      const auto of_chunk = [&](Range rows, const Logprobs& scores) {
        return tally(-scores.logprob.dot(part_of(weights, rows)), {scores.entropy});
      };
      return at::GradMode::is_enabled()
                 ? model.loss(states, microbatch.targets(), full_softmax(policy), of_chunk)
                 : of_chunk({0, weights.numel()},
                            model.logprobs(states, microbatch.targets(), full_softmax(policy)));
    };
    return {{"policy/entropy"}, batch.loss_tokens(), loss};
  }
};

class Dpo : public Supervised {
 public:
  using Supervised::Supervised;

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

  Stages column_stages(Roles& roles) const override {
    Role& reference = roles.at(kReferenceRole);
    return {{reference.inference_phase("reference"),
             [&reference, rule = full_softmax(roles.policy())](TrajectoryBatch& batch, Metrics&) {
               batch.reference_logprobs = reference.logprobs(batch, rule);
             }}};
  }

  Objective objective(const Role& policy, const TrajectoryBatch& batch) const override {
    return preference_objective(
        batch, [this, &policy, &batch](const Microbatch& microbatch, const Tensor& states) {
          const Tensor logprobs = policy.language_model()
                                      .logprobs(states, microbatch.targets(), full_softmax(policy))
                                      .logprob;
          return microbatch.response_sums(logprobs - microbatch.take(batch.reference_logprobs)) *
                 options().beta;
        });
  }
};

class RewardModelTraining : public Supervised {
 public:
  using Supervised::Supervised;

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
    return preference_objective(batch, [&policy](const Microbatch&, const Tensor& states) {
      return policy.scalar_model().scores(states);
    });
  }
};

}  // namespace

std::unique_ptr<TrainingAlgorithm> make_supervised(const AlgorithmOptions& options) {
  if (options.name == Algorithm::kSft) return std::make_unique<Sft>(options);
  if (options.name == Algorithm::kDpo) return std::make_unique<Dpo>(options);
  return std::make_unique<RewardModelTraining>(options);
}

}  // namespace ebb::detail
