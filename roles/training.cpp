#include "roles/training.h"

#include "core/log.h"
#include "core/settings/setting_error.h"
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

/// Frozen experts count too: they have no gradients, but the layout's manager offloads them.
bool separates_experts(const BufferLayout& layout, const ParameterSet& parameters) {
  return std::ranges::all_of(parameters, [&](const Parameter& parameter) {
    return !parameter.traits.expert || layout.buffer_for(parameter, at::kFloat).expert;
  });
}

}  // namespace

std::string backend_for(const MemoryJob& memory, const ParameterSet& parameters) {
  return memory.backend == "auto" ? default_memory_backend(parameters) : memory.backend;
}

DdpOptions ddp_options(const RoleOptions& options) {
  return {.use_distributed_optimizer = options.parallel.shards_optimizer(),
          .accumulate_allreduce_grads_in_fp32 = options.train.accumulate_allreduce_grads_in_fp32,
          .bucket_size_mb = options.memory.bucket_size_mb};
}

Footprint Training::footprint(const std::string& role, ParameterSet& parameters,
                              const DataGroups& replicas, const RoleOptions& options) {
  const DataGroups sharing = options.parallel.shards_optimizer() ? replicas : DataGroups();
  const std::string backend = backend_for(options.memory, parameters);
  const BufferLayout& layout = *find_memory_backend(backend).layout;
  if (replicas.expert.size() < replicas.dense.size() && !separates_experts(layout, parameters)) {
    throw SettingError("memory.backend",
                       backend +
                           " cannot hold experts apart; expert parallelism needs v4, or another "
                           "backend whose layout gives experts their own buffers");
  }
  const auto stored_floats = [&](int64_t count) -> StateSize::Bucket {
    const int64_t bytes = count * dtype_bytes(at::kFloat);
    return {mapped_bytes(bytes, options.device), bytes};
  };
  Footprint footprint;
  StateFootprint grads{{role, State::kGradBuffers}};
  StateFootprint main_weights{{role, State::kMainWeights}};
  StateFootprint moments{{role, State::kOptimizerStates}};
  for (const PlannedBucket& bucket : plan_buckets(parameters, layout, ddp_options(options),
                                                  replicas.dense.size(), replicas.expert.size())) {
    const int64_t own = bucket.capacity / sharing.of(bucket.kind.expert).size();
    grads.buckets.push_back(
        {mapped_bytes(bucket.capacity * dtype_bytes(bucket.kind.grad_dtype), options.device), 0});
    if (options.dtype != at::kFloat) main_weights.buckets.push_back(stored_floats(own));
    moments.buckets.push_back(stored_floats(2 * own));
    footprint.largest_bucket_elements = std::max(footprint.largest_bucket_elements, own);
    footprint.optimizer_elements += own;
  }
  footprint.states = {weights_footprint(role, parameters, sharing, options), grads, main_weights,
                      moments};
  return footprint;
}

Training::Training(std::string role, const Model& model, ParameterSet& parameters,
                   const TrainedModelJob& settings, const RoleContext& context)
    : role_(std::move(role)),
      settings_(settings),
      runner_(context.runtime.runner),
      idle_steps_(context.options.idle_steps.contains(role_) ? context.options.idle_steps.at(role_)
                                                             : 0),
      job_steps_(context.options.train.steps),
      backend_(backend_for(context.options.memory, parameters)),
      ddp_(parameters, find_memory_backend(backend_).layout, ddp_options(context.options),
           context.options.fully_sharded ? DataGroups{.all = model.grid().world}
                                         : replica_groups(model.grid()),
           shared_elements(model)) {
  const MemoryPlan& plan = runner_.plan();
  OptimizerOptions options = settings.optimizer;
  if (model.dtype() == at::kHalf) options.loss_scale = context.options.train.loss_scale;
  options.starts_offloaded = plan.streams(role_);
  optimizer_ = create_optimizer(ddp_, options);
  memory_ = create_trainer_memory_manager(
      backend_,
      {.model = ddp_,
       .optimizer = *optimizer_,
       .use_distributed_optimizer = ddp_.options().use_distributed_optimizer,
       .accumulate_allreduce_grads_in_fp32 = ddp_.options().accumulate_allreduce_grads_in_fp32,
       .params_dtype = model.dtype(),
       .bucket_size_mb = context.options.memory.bucket_size_mb,
       .engine = context.runtime.engine});
  if (options.starts_offloaded) {
    memory_->stream_optimizer_state(*context.runtime.window,
                                    plan.kept_buckets({role_, State::kMainWeights}),
                                    plan.kept_buckets({role_, State::kOptimizerStates}));
  }
}

void Training::step(int64_t job_step, Metrics& metrics) {
  const double learning_rate = settings_.rate.at(job_step - idle_steps_, job_steps_ - idle_steps_);
  StepResult result;
  runner_.run_step(role_, [&] { result = optimizer_->step(learning_rate); });
  if (result.skipped) {
    ++skipped_updates_;
    log::warning("step ", job_step, ": skipped an update of the ", role_,
                 ", whose gradient was not finite");
  }
  metrics.average(role_ + "/grad_norm", result.grad_norm);
  metrics.set(role_ + "/lr", learning_rate);
  metrics.set(role_ + "/loss_scale", optimizer_->loss_scale());
  metrics.set(role_ + "/skipped_updates", skipped_updates_);
}

}  // namespace ebb
