#include "trainer/roles/training.h"

#include "core/log.h"
#include "memory/backends.h"
#include "optim/optimizers.h"

namespace ebb {
namespace {

std::vector<SharedElements> shared_elements(const Model& model) {
  std::vector<SharedElements> shared;
  for (const Slice& slice : model.part().slices) {
    Parameter& parameter = *slice.parameter;
    const Range held = slice.elements().intersect(parameter.home_elements());
    if (slice.copies.size() == 1 || held.size() == 0) continue;
    shared.push_back({parameter.shard != nullptr ? parameter.shard : &parameter,
                      held.shifted(-parameter.shard_begin), slice.copies, slice.across_stages});
  }
  return shared;
}

}  // namespace

std::string backend_for(const Job& job, const ParameterSet& parameters) {
  return job.memory.backend == "auto" ? default_memory_backend(parameters) : job.memory.backend;
}

DdpOptions ddp_options(const Job& job) {
  return {.use_distributed_optimizer = job.parallel.shards_optimizer(),
          .accumulate_allreduce_grads_in_fp32 = job.train.accumulate_allreduce_grads_in_fp32,
          .bucket_size_mb = job.memory.bucket_size_mb};
}

Training::Training(std::string role, const Model& model, ParameterSet& parameters,
                   const TrainedModelJob& settings, const RunContext& context)
    : role_(std::move(role)),
      settings_(settings),
      context_(context),
      backend_(backend_for(context.job, parameters)),
      ddp_(parameters, find_memory_backend(backend_).layout, ddp_options(context.job),
           context.layout.fully_sharded ? DataGroups{.all = model.grid().world}
                                        : Layout::replicas_in(model.grid()),
           shared_elements(model)) {
  const MemoryPlan& plan = context.runner.plan();
  OptimizerOptions options = settings.optimizer;
  if (model.dtype() == at::kHalf) options.loss_scale = context.job.train.loss_scale;
  options.starts_offloaded = plan.streams(role_);
  optimizer_ = create_optimizer(ddp_, options);
  memory_ = create_trainer_memory_manager(
      backend_,
      {.model = ddp_,
       .optimizer = *optimizer_,
       .use_distributed_optimizer = ddp_.options().use_distributed_optimizer,
       .accumulate_allreduce_grads_in_fp32 = ddp_.options().accumulate_allreduce_grads_in_fp32,
       .params_dtype = model.dtype(),
       .bucket_size_mb = context.job.memory.bucket_size_mb,
       .engine = context.engine});
  if (options.starts_offloaded) {
    memory_->stream_optimizer_state(*context.window,
                                    plan.kept_buckets({role_, State::kMainWeights}),
                                    plan.kept_buckets({role_, State::kOptimizerStates}));
  }
}

void Training::step(int64_t job_step, Metrics& metrics) {
  // The policy's schedule starts with its first update, after the critic's warm-up.
  const AlgorithmOptions& algorithm = context_.job.algorithm;
  const int64_t idle_steps =
      algorithm.is_rl() && role_ == JobPhases::kPolicy ? algorithm.critic_warmup_steps : 0;
  const double rate =
      settings_.rate.at(job_step - idle_steps, context_.job.train.steps - idle_steps);
  StepResult result;
  context_.runner.run_step(role_, [&] { result = optimizer_->step(rate); });
  if (result.skipped) {
    ++skipped_updates_;
    log::warning("step ", job_step, ": skipped an update of the ", role_,
                 ", whose gradient was not finite");
  }
  metrics.average(role_ + "/grad_norm", result.grad_norm);
  metrics.set(role_ + "/lr", rate);
  metrics.set(role_ + "/loss_scale", optimizer_->loss_scale());
  metrics.set(role_ + "/skipped_updates", skipped_updates_);
}

}  // namespace ebb
