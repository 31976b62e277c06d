#include "roles/training.h"

#include "core/log.h"
#include "core/settings/setting_error.h"
#include "kernels/cuda/compact_state.h"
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

DdpOptions ddp_options_of_role(const RoleOptions& options, MomentPrecision moments,
                               const LayerStreaming& streaming) {
  DdpOptions ddp = ddp_options(options);
  ddp.kept_grad_buckets = streaming.kept_grad_buckets;
  // int8 moments are quantized in blocks. A block that spans two shards would get a scale on each.
  // Pipeline stages shard at different offsets, so their tied embeddings would then drift apart.
  if (moments == MomentPrecision::kInt8 && ddp.use_distributed_optimizer) {
    ddp.shard_alignment = cuda::detail::kMomentBlock;
  }
  return ddp;
}

/// An upper bound on the buffers that hold a bucket's weights. Without a param buffer, those are
/// the manager's own buckets, which also hold the weights before, between and after them.
int64_t weight_buffer_bytes(const PlannedBucket& bucket, const ParameterSet& parameters,
                            const RoleOptions& options) {
  if (const auto dtype = bucket.kind.weight_dtype) {
    return mapped_bytes(bucket.capacity * dtype_bytes(*dtype), options.device);
  }
  const int64_t whole = weights_footprint("", parameters, {}, options).buckets[0].device_bytes;
  int64_t limit = mebibytes(options.memory.bucket_size_mb);
  if (limit == 0) return whole;
  int64_t outside = 0;
  bool inside = false;
  for (const Parameter& parameter : parameters) {
    const int64_t bytes = parameter.weight.numel() * parameter.weight.element_size();
    limit = std::max(limit, bytes);
    inside = inside || &parameter == bucket.slots.back().parameter;
    outside += inside ? 0 : bytes;
    inside = inside && &parameter != bucket.slots.front().parameter;
  }
  return whole - std::max<int64_t>(outside - 2 * limit, 0);
}

/// Takes the streamed gradients out of the grad buffers, and adds the layer window.
void stream_layers(Footprint& footprint, StateFootprint& grads,
                   const std::vector<PlannedBucket>& buckets, const ParameterSet& parameters,
                   const UnitSequence& layers, const LayerStreaming& streaming,
                   const RoleOptions& options) {
  std::map<const Parameter*, int64_t> grad_bytes;
  int64_t collective_bytes = 0;
  int64_t all_bytes = 0;
  const bool gathers = options.parallel.shards_optimizer() && options.grid.data.size() > 1;
  for (size_t index = 0; index < buckets.size(); ++index) {
    const PlannedBucket& bucket = buckets[index];
    const int64_t size = dtype_bytes(bucket.kind.grad_dtype);
    all_bytes += bucket.capacity * size;
    int64_t whole =
        streaming.weights && gathers ? weight_buffer_bytes(bucket, parameters, options) : 0;
    if (index >= streaming.kept_grad_buckets.value_or(buckets.size())) {
      const int64_t on_device = std::exchange(grads.buckets[index].device_bytes, 0);
      whole += options.grid.world.size() > 1 ? on_device : 0;
      grads.always_stored_bytes += bucket.capacity * size;
      for (const Slot& slot : bucket.slots) grad_bytes[slot.parameter] = slot.range.size() * size;
    }
    collective_bytes = std::max(collective_bytes, whole);
  }
  detail::add_layer_window(footprint, grads.what.role, layers, streaming, options.device,
                           grad_bytes, collective_bytes);
  footprint.traffic.grad_share = static_cast<double>(grads.always_stored_bytes) /
                                 static_cast<double>(std::max<int64_t>(all_bytes, 1));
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
                              const DataGroups& replicas, const RoleOptions& options,
                              MomentPrecision moments, const LayerStreaming& streaming,
                              const UnitSequence& layers) {
  const DataGroups sharing = options.parallel.shards_optimizer() ? replicas : DataGroups();
  const std::string backend = backend_for(options.memory, parameters);
  const BufferLayout& layout = *find_memory_backend(backend).layout;
  if (replicas.expert.size() < replicas.dense.size() && !separates_experts(layout, parameters)) {
    throw SettingError("memory.backend",
                       backend +
                           " cannot hold experts apart; expert parallelism needs v4, or another "
                           "backend whose layout gives experts their own buffers");
  }
  const auto stored = [&](int64_t bytes) -> StateSize::Bucket {
    return {mapped_bytes(bytes, options.device), bytes};
  };
  Footprint footprint;
  StateFootprint grads{{role, State::kGradBuffers}};
  StateFootprint main_weights{{role, State::kMainWeights}};
  StateFootprint optimizer_states{{role, State::kOptimizerStates}};
  const int64_t main_bytes = dtype_bytes(options.dtype == at::kBFloat16 ? at::kShort : at::kFloat);
  const std::vector<PlannedBucket> buckets =
      plan_buckets(parameters, layout, ddp_options_of_role(options, moments, streaming),
                   replicas.dense.size(), replicas.expert.size());
  for (const PlannedBucket& bucket : buckets) {
    const int64_t own = bucket.capacity / sharing.of(bucket.kind.expert).size();
    grads.buckets.push_back(
        {mapped_bytes(bucket.capacity * dtype_bytes(bucket.kind.grad_dtype), options.device), 0});
    if (options.dtype != at::kFloat) main_weights.buckets.push_back(stored(own * main_bytes));
    optimizer_states.buckets.push_back(
        stored(detail::moment_bytes(moments, own, std::ssize(bucket.slots))));
    footprint.largest_bucket_elements = std::max(footprint.largest_bucket_elements, own);
    footprint.optimizer_elements += own;
  }
  if (streaming.any()) {
    stream_layers(footprint, grads, buckets, parameters, layers, streaming, options);
  }
  footprint.states.insert(
      footprint.states.begin(),
      {weights_footprint(role, parameters, streaming.weights ? DataGroups() : sharing, options),
       grads, main_weights, optimizer_states});
  return footprint;
}

Training::Training(std::string role, const Model& model, ParameterSet& parameters,
                   const TrainedModelJob& settings, const RoleContext& context, UnitSequence layers)
    : role_(std::move(role)),
      settings_(settings),
      runner_(context.runtime.runner),
      idle_steps_(context.options.idle_steps.contains(role_) ? context.options.idle_steps.at(role_)
                                                             : 0),
      job_steps_(context.options.train.steps),
      backend_(backend_for(context.options.memory, parameters)),
      ddp_(parameters, find_memory_backend(backend_).layout,
           ddp_options_of_role(context.options, settings.optimizer.moments,
                               runner_.plan().layer_streaming(role_)),
           context.options.fully_sharded ? DataGroups{.all = model.grid().world}
                                         : replica_groups(model.grid()),
           shared_elements(model)) {
  const MemoryPlan& plan = runner_.plan();
  OptimizerOptions options = settings.optimizer;
  if (model.dtype() == at::kHalf) options.loss_scale = context.options.train.loss_scale;
  options.starts_offloaded = plan.streams(role_);
  options.stores_remainders = true;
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
  if (plan.buckets_on_disk({role_, State::kWeights}) > 0) memory_->store_weights_on_disk();
  for (const State state : {State::kGradBuffers, State::kMainWeights, State::kOptimizerStates}) {
    memory_->store_on_disk(state, plan.buckets_on_disk({role_, state}));
  }
  if (options.starts_offloaded) {
    memory_->stream_optimizer_state(*context.runtime.window,
                                    plan.kept_buckets({role_, State::kMainWeights}),
                                    plan.kept_buckets({role_, State::kOptimizerStates}));
  }
  const LayerStreaming streaming = plan.layer_streaming(role_);
  if (streaming.any()) memory_->stream_layers(std::move(layers), streaming);
}

void Training::step(int64_t job_step, Metrics& metrics) {
  const double learning_rate = settings_.rate.at(job_step - idle_steps_, job_steps_ - idle_steps_);
  StepResult result;
  optimizer_->defer_write_back(runner_.defers_write_back(role_));
  runner_.run_step(role_, [&] { result = optimizer_->step(learning_rate); });
  if (!result.skipped) runner_.note_update(role_, optimizer_->weights_updated());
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
