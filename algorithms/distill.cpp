// On-policy distillation. The policy samples, a frozen teacher scores the sampled tokens, and each
// token's advantage is the teacher's log-probability less the policy's.
#include "algorithms/bundled.h"
#include "algorithms/maths.h"
#include "algorithms/objectives.h"
#include "algorithms/registry.h"
#include "algorithms/rollout_statistics.h"
#include "algorithms/stages.h"

namespace ebb::detail {
namespace {

constexpr const char* kTeacherRole = "teacher";

class Distill : public TrainingAlgorithm {
 public:
  explicit Distill(Section& settings) { settings.read("clip", clip_, bounds::kShare); }

  bool uses_rewards() const override { return false; }
  bool reports_rewards() const override { return true; }

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .trained = true}, {.name = kTeacherRole, .needs_path = true}};
  }

  Stages stages(const StageContext& context, int64_t step) override {
    Stages stages = rollout_stages(context, step);
    const bool has_rewards = !context.rewards.empty() || context.rollout.has_episodes;
    if (has_rewards) stages += context.rewards.background_stage();
    stages += teacher_stage(context, "");
    if (context.train.epochs * minibatch_count(context) > 1) stages += old_logprobs_stage(context);
    if (has_rewards) stages += context.rewards.stages();
    stages += {std::nullopt, [this, context, step](TrajectoryBatch& batch, Metrics& metrics) {
                 metrics.set("rollout/response_tokens",
                             per_episode(batch, static_cast<double>(batch.loss_tokens())));
                 is_first_update_ = true;
                 health_.report_truncation(batch, context.rollout, step, metrics);
               }};
    return stages += update_stages(context, context.roles.policy(), step,
                                   [this, context](const TrajectoryBatch& batch, Range minibatch) {
                                     return objective(context, batch, minibatch,
                                                      std::exchange(is_first_update_, false));
                                   });
  }

  Stages validation_stages(const StageContext& context) override {
    Stages stages = rollout_validation_stages(context);
    // A validation samples at a temperature of its own, so the policy scores its samples again.
    stages +=
        logprobs_stage(context.roles.policy(), "validation", context.roles.generator().softmax(),
                       &TrajectoryBatch::rollout_logprobs);
    return stages += teacher_stage(context, "val/");
  }

 private:
  /// The teacher's log-probabilities go into the batch's `reference_logprobs`.
  static Stage teacher_stage(const StageContext& context, const std::string& prefix) {
    Role& teacher = context.roles.at(kTeacherRole);
    return {teacher.inference_phase(kTeacherRole),
            [&teacher, prefix, softmax = context.roles.generator().softmax()](
                TrajectoryBatch& batch, Metrics& metrics) {
              batch.reference_logprobs = teacher.logprobs(batch, softmax);
              const Tensor kl = batch.compact(batch.rollout_logprobs - batch.reference_logprobs);
              const auto total = kl.sum(at::kDouble).item<double>();
              metrics.set(prefix + "kl", per_episode(batch, total));
              metrics.set(prefix + "kl/per_token",
                          total / static_cast<double>(std::max<int64_t>(kl.numel(), 1)));
            }};
  }

  Objective objective(const StageContext& context, const TrajectoryBatch& batch, Range minibatch,
                      bool is_first) const {
    // The old log-probabilities of an exact rollout are its own, so only the first update, which
    // still has its weights, can measure the gap.
    const bool reports_gap = is_first || !context.train.exact_rollout;
    const auto loss = [this, &batch, context, reports_gap,
                       all_weights = loss_weight_column(batch, minibatch, Aggregation::kTokenMean)](
                          const Microbatch& microbatch, const Tensor& states,
                          const Objective::Tally& tally) {
      const Tensor weights = microbatch.take(all_weights);
      const Tensor teacher = microbatch.take(batch.reference_logprobs);
      const Tensor sampled = microbatch.take(batch.rollout_logprobs);
      const Tensor old =
          batch.old_logprobs.defined() ? microbatch.take(batch.old_logprobs) : Tensor();
      const auto of_chunk = [&](Range rows, const Logprobs& scores) {
        const Tensor before = old.defined() ? part_of(old, rows) : scores.logprob.detach();
        const Tensor gap = (context.train.exact_rollout ? scores.logprob.detach() : before) -
                           part_of(sampled, rows);
        Tensor advantages = part_of(teacher, rows) - before;
        if (context.rollout.partial.enabled) advantages *= importance_weights(gap, {});
        const Tensor per_token =
            clipped_policy_loss(scores.logprob, before, advantages, {clip_, clip_});
        std::vector<Tensor> measures = {scores.entropy};
        if (reports_gap) measures.push_back(gap.abs());
        return tally(per_token.dot(part_of(weights, rows)), measures);
      };
      return context.roles.policy().language_model().loss(
          states, microbatch.targets(), context.roles.generator().softmax(), of_chunk);
    };
    std::vector<std::string> measures = {"policy/entropy"};
    if (reports_gap) measures.emplace_back("rollout/logprob_gap");
    return {measures, batch.loss_tokens(minibatch), loss};
  }

  double clip_ = ClipRule().low;
  bool is_first_update_ = true;  // Of the current step.
  RolloutHealth health_;
};

}  // namespace

void register_distill() { register_algorithm<Distill>("distill"); }

}  // namespace ebb::detail
