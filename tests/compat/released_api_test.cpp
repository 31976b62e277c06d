#include "tests/trainer/tiny_job.h"
#include "trainer/offline/offline_loop.h"
#include "trainer/plan/job_plan.h"
#include "trainer/plan/passes.h"
#include "trainer/rl/advantages.h"
#include "trainer/rl/loop.h"
#include "trainer/rl/maths.h"
#include "trainer/rl/objectives.h"
#include "trainer/run.h"
#include "trainer/step_report.h"

namespace ebb::testing {
namespace {

/// A job as a program for release 0.1.0 sets it up.
struct Released {
  explicit Released(const Job& job)
      : job(job),
        inputs(JobInputs::open(job)),
        plan(JobPlan::make(job, inputs, Machine::of(job, site))),
        phases(job, plan.layout.needs_inference_copy()),
        engine(site.device, plan.machine.host_budget),
        runner(engine, plan.memory),
        context{job, inputs, site, plan.layout, grid, phases, plan.sizes, engine, runner, nullptr} {
  }

  Job job;
  Site site;
  RankGrid grid;
  JobInputs inputs;
  JobPlan plan;
  JobPhases phases;
  CopyEngine engine;
  PhaseRunner runner;
  RunContext context;
};

const Overrides kOffloading = {"train.steps=1", "memory.offload=all", "memory.overlap=false"};

TEST(ReleasedApi, ItsLoopsMakeTheSameStep) {
  for (const char* name : {"ppo", "dpo"}) {
    const TinyRun truth(kOffloading, 1, name);
    Released released(truth.job);
    const std::unique_ptr<Loop> loop = truth.job.algorithm.is_rl()
                                           ? std::make_unique<RlLoop>(released.context)
                                           : make_offline_loop(released.context);
    Metrics metrics;
    loop->run_step(1, metrics);
    EXPECT_EQ(metrics.values()["policy/grad_norm"], truth.column("policy/grad_norm")[0]);
  }
}

TEST(ReleasedApi, AStepFromItsPartsIsTheSameAsEbbsOwn) {
  const TinyRun truth(kOffloading + Overrides{"algorithm.kl_coef=0.1"}, 1, "grpo");
  Released released(truth.job);
  const RunContext& context = released.context;
  const Job& job = context.job;
  RewardSet rewards(context);
  Cast<LanguageModel> policy(JobPhases::kPolicy, context.inputs.policy, context, &job.policy);
  Rollouts rollouts(policy, context);
  Reference reference(policy, context);

  context.runner.schedule(context.phases.drawing());
  context.runner.schedule(context.phases.learning(1, 0));
  ExampleOrder order = context.inputs.order(job);
  std::vector<const Prompt*> prompts(job.rollout.prompts_per_step);
  for (int64_t i = 0; i < std::ssize(prompts); ++i) {
    prompts[i] = &context.inputs.data.train.prompts[order.at(i)];
  }
  Samples samples = rollouts.draw(prompts, 1, 0);
  Experience experience;
  for (auto first = samples.begin(); first != samples.end(); first += 4) {
    experience.add_group(first->prompt->tokens, {first[0].response, first[1].response,
                                                 first[2].response, first[3].response});
  }
  experience.counted.assign(experience.response_tokens(), true);
  experience.reference_logprobs = reference.logprobs(experience, rollouts.softmax());
  Metrics metrics;
  rewards.score(samples, "reward/", metrics);
  std::vector<float> scores(samples.size());
  std::ranges::transform(samples, scores.begin(), &Sample::score);
  const Tensor zeros = policy.role.zeros(experience.response_tokens());
  estimate_advantages(experience, token_rewards(zeros, at::tensor(scores), experience.offsets), {},
                      job.algorithm);
  const Range all{0, experience.size()};
  update(policy.role, context.phases.policy,
         policy_objective(policy.model, experience, all, job, {rollouts.softmax(), 0.1, zeros}),
         experience, all, 1, context, metrics);

  EXPECT_EQ(metrics.values()["policy/grad_norm"], truth.column("policy/grad_norm")[0]);
  EXPECT_EQ(sample_lines(samples, 1, job, context.inputs.policy.tokenizer),
            truth.file("samples.jsonl"));
  const Experience copy = experience;
  EXPECT_EQ(&copy.counted, &copy.loss_mask);
}

TEST(ReleasedApi, ItsPlannerPartsGiveThePlansSizes) {
  const TinyRun run({"train.steps=0"});
  const Released released(run.job);
  const JobPlan& plan = released.plan;
  Passes passes(run.job, released.inputs, plan.machine, plan.layout);
  StateSizes states(run.job, plan.machine);
  passes.add_stage(released.grid, states);
  EXPECT_EQ(passes.choices().at(plan.memory.workspace()).tokens, plan.sizes.microbatch_tokens);
  EXPECT_EQ(states.states().size(), plan.memory.request().states.size());
  EXPECT_EQ(released.phases.all(run.job), plan.memory.request().phases);
}

}  // namespace
}  // namespace ebb::testing
