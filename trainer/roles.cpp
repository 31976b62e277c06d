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

FrozenRole::FrozenRole(const std::string& name, Model& model, const ModelSource& source,
                       const Stage& stage)
    : memory_(model.parameters(), stage.job.memory.bucket_size_mb, stage.engine, stage.site.world) {
  fill(model, source);
  stage.runner.add(name, memory_);
}

TrainedRole::TrainedRole(std::string name, Model& model, const ModelSource& source,
                         const TrainedModelJob& settings, const Stage& stage)
    : name_(std::move(name)),
      rate_(settings.rate),
      total_steps_(stage.job.train.steps),
      backend_(stage.job.memory.backend == "auto" ? default_memory_backend(model.parameters())
                                                  : stage.job.memory.backend),
      ddp_(
          model.parameters(), find_memory_backend(backend_).layout,
          {.use_distributed_optimizer = stage.job.parallel.shards_optimizer(),
           .accumulate_allreduce_grads_in_fp32 = stage.job.train.accumulate_allreduce_grads_in_fp32,
           .bucket_size_mb = stage.job.memory.bucket_size_mb},
          {.dense = stage.site.world}) {
  OptimizerOptions options = settings.optimizer;
  if (model.dtype() == at::kHalf) options.loss_scale = stage.job.train.loss_scale;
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
  fill(model, source);
  optimizer_->reload_main_weights();
  stage.runner.add(name_, *memory_);
}

void TrainedRole::backward(const Tensor& loss, bool last_microbatch) {
  ddp_.backward(loss * optimizer_->loss_scale(), last_microbatch);
}

void TrainedRole::step(int64_t job_step, Metrics& metrics) {
  const double rate = rate_.at(job_step, total_steps_);
  const StepResult result = optimizer_->step(rate);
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
