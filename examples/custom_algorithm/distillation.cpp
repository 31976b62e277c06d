// On-policy distillation. The policy samples, a frozen teacher scores each sampled token, and the
// policy descends the reverse KL divergence to the teacher.
#include "algorithms/objectives.h"
#include "algorithms/registry.h"
#include "algorithms/stages.h"
#include "trainer/cli/command_line.h"

namespace {

using namespace ebb;

class Distillation : public TrainingAlgorithm {
 public:
  explicit Distillation(Section& settings) {
    settings.read("max_advantage", max_advantage_, bounds::kPositive);
  }

  bool uses_rewards() const override { return false; }

  std::vector<RoleSpec> roles() const override {
    return {{.name = kPolicyRole, .trained = true}, {.name = "teacher"}};
  }

  Stages stages(const StageContext& context, int64_t step) override {
    Role& policy = context.roles.policy();
    Role& teacher = context.roles.at("teacher");
    const SoftmaxRule softmax = context.roles.generator().softmax();

    const auto ask_teacher = [this, &teacher, softmax](TrajectoryBatch& batch, Metrics& metrics) {
      const Tensor gap = teacher.logprobs(batch, softmax) - batch.rollout_logprobs;
      metrics.set("kl", -batch.compact(gap).mean().item<double>());
      batch.advantages = gap.clamp(-max_advantage_, max_advantage_);
    };
    const auto objective_for = [&policy, softmax](const TrajectoryBatch& batch, Range minibatch) {
      const Tensor weights = loss_weight_column(batch, minibatch, Aggregation::kTokenMean);
      return Objective{.loss = [&, softmax, weights](const Microbatch& microbatch,
                                                     const Tensor& states,
                                                     const Objective::Tally& tally) {
        const Tensor logprobs =
            policy.language_model().logprobs(states, microbatch.targets(), softmax).logprob;
        const Tensor ratio = (logprobs - microbatch.take(batch.rollout_logprobs)).exp();
        return tally(-(ratio * microbatch.take(batch.advantages)).dot(microbatch.take(weights)),
                     {});
      }};
    };

    Stages stages = rollout_stages(context, step);
    stages += {teacher.inference_phase("teacher"), ask_teacher};
    stages += update_stages(context, policy, step, objective_for);
    return stages;
  }

 private:
  double max_advantage_ = 5;
};

}  // namespace

int main(int argc, char** argv) {
  ebb::register_algorithm<Distillation>("distillation");
  return ebb::run_command_line(argc, argv);
}
