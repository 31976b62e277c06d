#include "roles/role.h"

#include "core/settings/setting_error.h"
#include "memory/layer_window.h"
#include "model/files/weights.h"

namespace ebb {
namespace {

std::unique_ptr<Model> make_model(HeadKind head, const ModelConfig& config,
                                  const RoleOptions& options) {
  const at::TensorOptions tensors =
      at::device(options.planning_only ? at::Device(at::kCPU) : options.device)
          .dtype(options.dtype);
  const RankGrid grid = model_grid(config, options.grid);
  if (head == HeadKind::kScalar) return std::make_unique<ScalarModel>(config, tensors, grid);
  return std::make_unique<LanguageModel>(config, tensors, grid);
}

/// FSDP has two units of each sequence gathered at once, and in training both hold gradients.
int64_t gathered_bytes(const UnitSequences& sequences, bool trained, int64_t grad_bytes) {
  int64_t total = 0;
  for (const UnitSequence& units : sequences) {
    std::vector<int64_t> bytes(std::max<size_t>(units.size(), 2));
    for (size_t i = 0; i < units.size(); ++i) {
      for (const Parameter* parameter : units[i]) {
        const int64_t grad = trained && parameter->traits.trainable ? grad_bytes * 3 / 2 : 0;
        bytes[i] += parameter->weight.numel() * (parameter->weight.element_size() + grad);
      }
    }
    std::ranges::sort(bytes, std::greater());
    total += bytes[0] + bytes[1];
  }
  return total;
}

/// An upper bound on the store of the weights that a model's files may lack.
int64_t bytes_not_in_files(const Model& model) {
  int64_t bytes = 0;
  for (const Parameter& parameter : model.parameters()) {
    const bool may_be_new = parameter.traits.derived || parameter.name.starts_with("score.") ||
                            parameter.name.find(".lora_") != std::string::npos;
    if (may_be_new)
      bytes += detail::LayerRing::room_for(parameter.weight.numel() * dtype_bytes(at::kFloat));
  }
  return bytes;
}

}  // namespace

UpdatePhases update_phases(const std::string& role, bool streamed) {
  const std::vector<Need> needs = {{role, State::kWeights}, {role, State::kGradBuffers}};
  Phase step{.name = role + "_step", .needs = needs, .stepped_role = role, .brief = true};
  if (!streamed) {
    step.needs.insert(step.needs.end(),
                      {{role, State::kMainWeights}, {role, State::kOptimizerStates}});
  }
  return {{role + "_update", needs}, step};
}

WrapOptions wrap_options(const ParallelJob& parallel, const std::string& role) {
  WrapOptions options = parallel.wrap;
  if (role == kPolicyRole) return options;
  options.layer_class = WrapOptions().layer_class;
  options.further_classes.clear();
  return options;
}

RankGrid model_grid(const ModelConfig& config, const RankGrid& job_grid) {
  return config.is_decoder() ? job_grid : RankGrid::over(job_grid.world, {});
}

Role::Role(std::string name, HeadKind head, const ModelSource& source,
           const TrainedModelJob* training, RoleOptions options)
    : name_(std::move(name)),
      source_(source),
      training_settings_(training),
      options_(std::move(options)),
      owned_model_(make_model(head, source.config, options_)),
      model_(*owned_model_) {
  shard_parameters();
}

Role::Role(std::string name, Role& adapted)
    : name_(std::move(name)),
      source_(adapted.source_),
      options_(adapted.options_),
      model_(adapted.model_),
      adapted_(&adapted) {}

Role::Role(std::string name, Model& model, const ModelSource& source,
           const TrainedModelJob* training, const RoleContext& context)
    : name_(std::move(name)),
      source_(source),
      training_settings_(training),
      options_(context.options),
      model_(model) {
  shard_parameters();
  materialize(context.runtime);
}

/// The wrap policy is checked even on one rank, where nothing is sharded.
void Role::shard_parameters() {
  if (options_.parallel.sharding != ParallelJob::Sharding::kFull) return;
  const UnitSequences units = for_setting(
      "parallel.wrap.class", [&] { return wrap(model_, wrap_options(options_.parallel, name_)); });
  if (!options_.fully_sharded) return;
  const at::ScalarType grad_dtype =
      options_.train.accumulate_allreduce_grads_in_fp32 ? at::kFloat : options_.dtype;
  gathered_bytes_ = gathered_bytes(units, is_trained(), dtype_bytes(grad_dtype));
  sharded_.emplace(model_.parameters(), units, replica_groups(model_.grid()));
}

/// Each pipeline stage has its own memory plan, so the group never spans stages, although every
/// stage holds a replica of an encoder.
Group Role::frozen_shard_group() const {
  if (sharded_) return {};
  const RankGrid& grid = options_.grid.pipeline.size() > 1 ? options_.grid : model_.grid();
  return model_.config().experts ? grid.expert_data : grid.data;
}

MomentPrecision Role::moments() const {
  return is_trained() ? training_settings_->optimizer.moments : MomentPrecision::kFp32;
}

Footprint Role::footprint(const LayerStreaming& streaming) {
  if (adapted_ != nullptr) return {};
  const UnitSequence layers = streaming.any() ? detail::layers_of(model_) : UnitSequence();
  if (is_trained()) {
    return Training::footprint(name_, own_parameters(),
                               sharded_ ? DataGroups() : replica_groups(model_.grid()), options_,
                               moments(), streaming, layers);
  }
  const Group sharing = streaming.weights ? Group() : frozen_shard_group();
  Footprint footprint{{weights_footprint(name_, own_parameters(), {sharing}, options_)}};
  if (streaming.from_files) footprint.states[0].buckets[0].store_bytes = bytes_not_in_files(model_);
  if (streaming.any())
    detail::add_layer_window(footprint, name_, layers, streaming, options_.device);
  footprint.traffic.trained_weights = 0;
  return footprint;
}

int64_t Role::training_bytes(const MicrobatchShape& shape, Recompute recompute) const {
  return is_trained() ? gathered_bytes_ + model_.training_bytes(shape, recompute) : 0;
}

int64_t Role::inference_bytes(const MicrobatchShape& shape) const {
  return gathered_bytes_ + model_.inference_bytes(shape);
}

void Role::materialize(const RoleRuntime& runtime) {
  runtime_.emplace(runtime);
  if (adapted_ != nullptr) return;
  const LayerStreaming streaming = runtime.runner.plan().layer_streaming(name_);
  if (streaming.weights) model_.parameters().start_offloaded();
  if (is_trained()) {
    training_.emplace(name_, model_, own_parameters(), *training_settings_,
                      RoleContext{options_, runtime}, detail::layers_of(model_));
    if (sharded_) sharded_->take_gradients();
    if (runtime.sizes.wave_microbatches > 0) runtime.runner.activations();  // It pins its store.
  } else {
    materialize_frozen(streaming);
  }
  load(streaming);
  runtime.runner.add(name_, manager());
}

void Role::materialize_frozen(const LayerStreaming& streaming) {
  frozen_.emplace(
      own_parameters(), options_.memory.bucket_size_mb, runtime().engine, frozen_shard_group(),
      streaming.from_files ? detail::stores_in_files(model_, source_.folder, source_.adapter)
                           : detail::LayerWindow::Sources());
  if (runtime().runner.plan().buckets_on_disk({name_, State::kWeights}) > 0) {
    frozen_->store_weights_on_disk();
  }
  if (streaming.any()) frozen_->stream_layers(detail::layers_of(model_), streaming);
}

void Role::load(const LayerStreaming& streaming) {
  if (streaming.any()) manager().onload(State::kLayerWindow);
  // Under full sharding each rank reads its own shard already.
  const DataGroups replicas = sharded_ ? DataGroups() : replica_groups(model_.grid());
  source_.random ? randomize_weights(model_, source_.key)
                 : detail::load_weights(model_, source_.folder, source_.key,
                                        {replicas.dense, replicas.expert, source_.adapter});
  release_gathered();
  if (training_) training_->optimizer().reload_main_weights();
}

Phase Role::inference_phase(const std::string& phase_name) const {
  return {phase_name, {{adapted_ != nullptr ? adapted_->name_ : name_, State::kWeights}}};
}

const RoleRuntime& Role::runtime() const {
  require(runtime_.has_value(), "the role ", name_, " has no memory yet: use it in a stage's run");
  return *runtime_;
}

Training& Role::training() {
  require(training_.has_value(), "the role ", name_, " is not being trained");
  return *training_;
}

LanguageModel& Role::language_model() const {
  auto* model = dynamic_cast<LanguageModel*>(&model_);
  require(model != nullptr, "the role ", name_, " has no language head");
  return *model;
}

ScalarModel& Role::scalar_model() const {
  auto* model = dynamic_cast<ScalarModel*>(&model_);
  require(model != nullptr, "the role ", name_, " has no scalar head");
  return *model;
}

Tensor Role::total(const Tensor& own) const {
  Tensor sum = model_.grid().world.sum(model_.grid().reports() ? own : at::zeros_like(own));
  runtime().stop->check();
  return sum;
}

void Role::release_gathered() {
  if (sharded_) sharded_->release_all();
  if (!training_ && !frozen_) return;
  if (detail::LayerWindow* window = manager().layer_window()) window->settle();
}

void Role::forward(const TrajectoryBatch& batch, Range samples, const Head& head,
                   const WatchOf& watch) {
  const at::NoGradGuard no_grad;
  if (adapted_ == nullptr) return run(batch, samples, head, watch, /*trains=*/false);
  model_.use_adapters(false);
  adapted_->run(batch, samples, head, watch, /*trains=*/false);
  model_.use_adapters(true);
}

void Role::backward(const TrajectoryBatch& batch, Range samples, const Head& head,
                    const WatchOf& watch) {
  run(batch, samples, head, watch, /*trains=*/true);
  training().ddp().finish_grad_sync();
}

Tensor Role::column(const TrajectoryBatch& batch, const Head& head) {
  const Tensor own = zeros(batch.response_tokens());
  forward(batch, {0, batch.size()}, [&](const Microbatch& microbatch, const Tensor& states) {
    microbatch.put(own, head(microbatch, states));
    return Tensor();
  });
  return total(own);
}

Tensor Role::logprobs(const TrajectoryBatch& batch, SoftmaxRule rule) {
  const LanguageModel& model = language_model();
  return column(batch, [&](const Microbatch& microbatch, const Tensor& states) {
    return model.logprobs(states, microbatch.targets(), rule).logprob;
  });
}

Tensor Role::values(const TrajectoryBatch& batch) {
  const ScalarModel& model = scalar_model();
  return column(batch, [&](const Microbatch& /*microbatch*/, const Tensor& states) {
    return model.scores(states).squeeze(1);
  });
}

}  // namespace ebb
