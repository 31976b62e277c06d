#include "trainer/roles.h"

#include "core/log.h"
#include "memory/backends.h"
#include "model/files/weights.h"
#include "optim/optimizers.h"

namespace ebb {
namespace {

void fill(Model& model, const ModelSource& source) {
  source.random ? randomize_weights(model, source.key)
                : load_weights(model, source.folder, source.key);
}

}  // namespace

std::string backend_for(const Job& job, const Model& model) {
  return job.memory.backend == "auto" ? default_memory_backend(model.parameters())
                                      : job.memory.backend;
}

DdpOptions ddp_options(const Job& job) {
  return {.use_distributed_optimizer = job.parallel.shards_optimizer(),
          .accumulate_allreduce_grads_in_fp32 = job.train.accumulate_allreduce_grads_in_fp32,
          .bucket_size_mb = job.memory.bucket_size_mb};
}

FrozenRole::FrozenRole(const std::string& name, Model& model, const ModelSource& source,
                       const Stage& stage)
    : memory_(model.parameters(), stage.job.memory.bucket_size_mb, stage.engine, stage.site.world) {
  fill(model, source);
  stage.runner.add(name, memory_);
}

TrainedRole::TrainedRole(std::string name, Model& model, const ModelSource& source,
                         const TrainedModelJob& settings, const Stage& stage)
    : name_(std::move(name)),
      runner_(stage.runner),
      rate_(settings.rate),
      total_steps_(stage.job.train.steps),
      backend_(backend_for(stage.job, model)),
      ddp_(model.parameters(), find_memory_backend(backend_).layout, ddp_options(stage.job),
           {.dense = stage.site.world}) {
  OptimizerOptions options = settings.optimizer;
  if (model.dtype() == at::kHalf) options.loss_scale = stage.job.train.loss_scale;
  options.starts_offloaded = runner_.plan().streams(name_);
  optimizer_ = create_optimizer(ddp_, options);
  memory_ = create_trainer_memory_manager(
      backend_,
      {.model = ddp_,
       .optimizer = *optimizer_,
       .use_distributed_optimizer = ddp_.options().use_distributed_optimizer,
       .accumulate_allreduce_grads_in_fp32 = ddp_.options().accumulate_allreduce_grads_in_fp32,
       .params_dtype = model.dtype(),
       .bucket_size_mb = stage.job.memory.bucket_size_mb,
       .engine = stage.engine});
  if (options.starts_offloaded) {
    memory_->stream_optimizer_state(*stage.window,
                                    runner_.plan().kept_buckets({name_, State::kMainWeights}),
                                    runner_.plan().kept_buckets({name_, State::kOptimizerStates}));
  }
  fill(model, source);
  optimizer_->reload_main_weights();
  stage.runner.add(name_, *memory_);
}

void TrainedRole::step(int64_t job_step, Metrics& metrics) {
  const double rate = rate_.at(job_step, total_steps_);
  StepResult result;
  runner_.run_step(name_, [&] { result = optimizer_->step(rate); });
  if (result.skipped) {
    ++skipped_updates_;
    log::warning("step ", job_step, ": skipped an update of the ", name_,
                 ", whose gradient was not finite");
  }
  metrics.average(name_ + "/grad_norm", result.grad_norm);
  metrics.set(name_ + "/lr", rate);
  metrics.set(name_ + "/loss_scale", optimizer_->loss_scale());
  metrics.set(name_ + "/skipped_updates", skipped_updates_);
}

}  // namespace ebb
