#include "trainer/offline/offline_loop.h"

#include "model/flops.h"
#include "trainer/rl/maths.h"
#include "trainer/roles/update.h"
#include "trainer/step_report.h"

namespace ebb {
namespace {

using Tally = Objective::Tally;

/// What the three share. `Kind` is the model that is trained.
template <typename Kind>
class OfflineLoop : public Loop {
 public:
  explicit OfflineLoop(const RunContext& context)
      : context_(context),
        policy_(JobPhases::kPolicy, context.inputs.policy, context, &context.job.policy),
        order_(context.inputs.order(context.job)) {}

  StepOutcome run_step(int64_t step, Metrics& metrics) final {
    const int64_t count = context_.job.train.examples_per_step;
    Indices chosen(count);
    for (int64_t i = 0; i < count; ++i) chosen[i] = order_.at((step - 1) * count + i);
    Experience experience = experience_of(context_.inputs.data.train, chosen);
    context_.runner.schedule(context_.phases.learning(1, 0));
    for (const char* lacking : {"reward/mean", "kl", "rollout/logprob_gap"})
      metrics.set(lacking, 0.0);
    update(policy_.role, context_.phases.policy, objective_for(experience), experience,
           {0, experience.size()}, step, context_, metrics);
    const double pass =
        pass_shape(experience).flops(policy_.model.config(), std::is_same_v<Kind, LanguageModel>);
    return {std::ssize(experience.tokens), pass * (context_.phases.reference ? 4 : 3)};
  }

  void validate(Metrics& metrics) final {
    const Examples& examples = context_.inputs.data.validation;
    Experience experience = experience_of(examples, all_indices(examples.size()));
    if (context_.phases.reference) context_.runner.schedule({*context_.phases.reference});
    context_.runner.schedule({context_.phases.validation});
    const Objective objective = objective_for(experience);
    const auto scope = context_.runner.enter(context_.phases.validation);
    const std::vector<double> totals = measure(policy_.role, objective, experience);
    metrics.set("val/loss", totals[0]);
    for (size_t i = 0; i < objective.measures.size(); ++i) {
      const std::string& name = objective.measures[i];
      metrics.set("val/" + (name.starts_with("policy/") ? name.substr(name.find('/') + 1) : name),
                  totals[1 + i]);
    }
  }

  std::vector<Role*> trained_roles() final { return {&policy_.role}; }

 protected:
  virtual Experience experience_of(const Examples& examples, const Indices& chosen) const = 0;

  /// It may fill columns, in the phases before the update.
  virtual Objective objective_for(Experience& experience) = 0;

  /// All of the head's rows, as in `transformers`: nothing is sampled here.
  SoftmaxRule softmax() const { return {policy_.model.config().vocab_size}; }

  /// `score` gives a value for each sample, of which the chosen comes first in each pair.
  static Objective preferring(const Experience& experience, const Role::Head& score) {
    const int64_t pairs = experience.size() / 2;
    return {{"policy/accuracy", "reward/margin", "reward/mean"},
            pairs,
            [pairs, score](const Microbatch& batch, const Tensor& states, const Tally& tally) {
              const std::vector<Tensor> scores = score(batch, states).view({-1, 2}).unbind(1);
              const Tensor margins = scores[0] - scores[1];
              return tally(preference_loss(margins).sum() / pairs,
                           {margins > 0, margins, scores[0]});
            }};
  }

  const RunContext& context() const { return context_; }
  Cast<Kind>& policy() { return policy_; }
  const Kind& model() const { return policy_.model; }

 private:
  const RunContext& context_;
  Cast<Kind> policy_;
  ExampleOrder order_;
};

class SftLoop : public OfflineLoop<LanguageModel> {
 public:
  using OfflineLoop::OfflineLoop;

 private:
  Experience experience_of(const Examples& examples, const Indices& chosen) const override {
    Experience experience;
    for (const int64_t index : chosen) {
      const auto [tokens, trained] = examples.demonstration(index);
      const TokenSpan all(tokens);
      int64_t next = trained.front().begin;
      experience.add_group(all.first(next), {all.subspan(next)});
      for (const Range span : trained) {
        for (; next < span.end; ++next) experience.counted.push_back(span.contains(next));
      }
    }
    return experience;
  }

  Objective objective_for(Experience& experience) override {
    const Tensor all_weights = weights_column(experience, {0, experience.size()}, context().job);
    const auto loss = [this, all_weights](const Microbatch& batch, const Tensor& states,
                                          const Tally& tally) {
      const Tensor weights = batch.take(all_weights);
      const auto of_chunk = [&](Range rows, const Logprobs& scores) {
        return tally(-scores.logprob.dot(part_of(weights, rows)), {scores.entropy});
      };
      return at::GradMode::is_enabled()
                 ? model().loss(states, batch.targets(), softmax(), of_chunk)
                 : of_chunk({0, weights.numel()},
                            model().logprobs(states, batch.targets(), softmax()));
    };
    return {{"policy/entropy"}, std::ranges::count(experience.counted, true), loss};
  }
};

class DpoLoop : public OfflineLoop<LanguageModel> {
 public:
  explicit DpoLoop(const RunContext& context)
      : OfflineLoop(context), reference_(policy(), context) {}

 private:
  Experience experience_of(const Examples& examples, const Indices& chosen) const override {
    Experience experience;
    for (const int64_t index : chosen) {
      const Preference pair = examples.preference(index);
      experience.add_group(pair.prompt, {pair.chosen, pair.rejected});
    }
    experience.keep_pairs();
    return experience;
  }

  Objective objective_for(Experience& experience) override {
    experience.reference_logprobs = reference_.logprobs(experience, softmax());
    return preferring(
        experience, [this, &experience](const Microbatch& batch, const Tensor& states) {
          const Tensor logprobs = model().logprobs(states, batch.targets(), softmax()).logprob;
          return batch.response_sums(logprobs - batch.take(experience.reference_logprobs)) *
                 context().job.algorithm.beta;
        });
  }

  Reference reference_;
};

class RewardModelLoop : public OfflineLoop<ScalarModel> {
 public:
  using OfflineLoop::OfflineLoop;

 private:
  Experience experience_of(const Examples& examples, const Indices& chosen) const override {
    Experience experience;
    for (const int64_t index : chosen) {
      const Preference pair = examples.preference(index);
      for (const Tokens* response : {&pair.chosen, &pair.rejected}) {
        Tokens whole = pair.prompt;
        whole.insert(whole.end(), response->begin(), response->end());
        experience.add_scored(model().needed_part(whole));
      }
    }
    experience.keep_pairs();
    return experience;
  }

  Objective objective_for(Experience& experience) override {
    return preferring(experience, [this](const Microbatch& /*batch*/, const Tensor& states) {
      return model().scores(states);
    });
  }
};

}  // namespace

std::unique_ptr<Loop> make_offline_loop(const RunContext& context) {
  const Algorithm algorithm = context.job.algorithm.name;
  if (algorithm == Algorithm::kSft) return std::make_unique<SftLoop>(context);
  if (algorithm == Algorithm::kDpo) return std::make_unique<DpoLoop>(context);
  return std::make_unique<RewardModelLoop>(context);
}

}  // namespace ebb
