#include "roles/role.h"

#include "core/settings/setting_error.h"
#include "model/files/weights.h"
#include "parallel/pipeline.h"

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

Footprint Role::footprint() {
  if (adapted_ != nullptr) return {};
  if (!is_trained()) {
    return {{weights_footprint(name_, own_parameters(), {frozen_shard_group()}, options_)}};
  }
  return Training::footprint(name_, own_parameters(),
                             sharded_ ? DataGroups() : replica_groups(model_.grid()), options_);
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
  if (is_trained()) {
    training_.emplace(name_, model_, own_parameters(), *training_settings_,
                      RoleContext{options_, runtime});
    if (sharded_) sharded_->take_gradients();
  } else {
    frozen_.emplace(own_parameters(), options_.memory.bucket_size_mb, runtime.engine,
                    frozen_shard_group());
  }
  source_.random ? randomize_weights(model_, source_.key)
                 : load_weights(model_, source_.folder, source_.key);
  if (training_) training_->optimizer().reload_main_weights();
  runtime.runner.add(name_,
                     training_ ? static_cast<MemoryManager&>(training_->memory()) : *frozen_);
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

void Role::run(const TrajectoryBatch& batch, Range samples, const Head& head, const WatchOf& watch,
               bool trains) {
  const RankGrid& grid = model_.grid();
  const RunSizes& sizes = runtime().sizes;
  const bool lockstep = sharded_ || (model_.config().experts && grid.expert.size() > 1);
  const std::vector<Indices> parts =
      WorkDivision{grid.data, trains ? sizes.microbatch_tokens : sizes.scoring_tokens, lockstep}
          .own_part(batch, samples);
  StageWork work{.microbatches = std::ssize(parts), .grad_dtype = model_.dtype()};
  work.prepare = [&](int64_t index) {
    const auto microbatch = std::make_shared<Microbatch>(batch, parts[index], model_.device());
    const PassOptions options(trains ? sizes.recompute : Recompute::kNone,
                              model_.room_to_carry(microbatch->packed()),
                              watch ? watch(*microbatch) : nullptr);
    return StagePass{options.carried, [&, microbatch, options] {
                       Tensor hidden = model_.hidden_states(microbatch->packed(), options);
                       if (!grid.is_last_stage()) return hidden;
                       hidden = microbatch->response_states(hidden, model_.config());
                       return head(*microbatch, hidden);
                     }};
  };
  if (trains) {
    work.backward = [&](const Tensor& output, const Tensor& grad, bool last_microbatch) {
      training().ddp().backward(output, last_microbatch, grad);
    };
  }
  runtime().stop->begin_pass(lockstep ? 0 : grid.data.rank());
  work.goes_on = [&] { return runtime().stop->next_iteration(); };
  run_pipeline(grid.pipeline, work);
  release_gathered();
  flops_ += (trains ? 3 : 1) * model_.forward_flops(batch.pass_shape(samples));
}

Tensor Role::total(const Tensor& own) const {
  Tensor sum = model_.grid().world.sum(model_.grid().reports() ? own : at::zeros_like(own));
  runtime().stop->check();
  return sum;
}

void Role::release_gathered() {
  if (sharded_) sharded_->release_all();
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
