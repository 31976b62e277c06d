#pragma once

#include "memory/inference_memory_manager.h"
#include "model/language_model.h"
#include "model/scalar_model.h"
#include "optim/sharded_parameters.h"
#include "roles/microbatch.h"
#include "roles/model_source.h"
#include "roles/role_spec.h"
#include "roles/training.h"

namespace ebb {

/// The two phases of one update. Only the second needs the optimizer's state.
struct UpdatePhases {
  Phase backward;
  Phase step;
};

/// The phases of a role's update. With `streamed`, the optimizer state is copied through a small
/// device buffer piece by piece, so no phase needs all of it on the device.
UpdatePhases update_phases(const std::string& role, bool streamed);

/// `parallel.wrap.class` names a layer of the policy. Other models get one FSDP unit per
/// transformer block.
WrapOptions wrap_options(const ParallelJob& parallel, const std::string& role);

/// The grid that a model runs on. An encoder is small, so every rank runs a whole copy of it.
RankGrid model_grid(const ModelConfig& config, const RankGrid& job_grid);

/// A model of a job, with its memory and its ranks. It runs passes over a batch under any parallel
/// layout. All ranks call each method together.
///
/// A role is built without storage, asked for its costs by the planner, and then materialized.
class Role {
 public:
  /// Computes from the hidden states that precede a microbatch's targets. Only the last pipeline
  /// stage calls it.
  using Head = std::function<Tensor(const Microbatch& microbatch, const Tensor& states)>;
  using WatchOf = std::function<RouterWatch(const Microbatch& microbatch)>;

  /// The model is frozen if `training` is null. `source` and `training` must outlive the role.
  Role(std::string name, HeadKind head, const ModelSource& source, const TrainedModelJob* training,
       RoleOptions options);

  /// A frozen role that shares the weights of a LoRA model, and runs it with its adapters off.
  Role(std::string name, Role& adapted);

  /// A role for a model that the caller owns. It is materialized at once.
  Role(std::string name, Model& model, const ModelSource& source, const TrainedModelJob* training,
       const RoleContext& context);

  Role(const Role&) = delete;
  Role& operator=(const Role&) = delete;

  /// The state that `materialize` will allocate.
  Footprint footprint(const LayerStreaming& streaming = {});

  /// An upper bound on the memory that a pass takes beside the footprint: its activations, and
  /// under full sharding the weights that are gathered. A frozen role makes no training pass.
  int64_t training_bytes(const MicrobatchShape& shape, Recompute recompute) const;
  int64_t inference_bytes(const MicrobatchShape& shape) const;

  /// Allocates the state, loads the weights and hands them to the phase runner.
  void materialize(const RoleRuntime& runtime);

  /// A phase that needs only this role's weights, for passes without gradients.
  Phase inference_phase(const std::string& phase_name) const;
  UpdatePhases update_phases() const { return ebb::update_phases(name_, options_.memory.overlap); }

  /// Runs a pass without gradients.
  void forward(const TrajectoryBatch& batch, Range samples, const Head& head,
               const WatchOf& watch = nullptr);

  /// Accumulates the gradient of the losses that `head` returns, and sums it over the ranks.
  void backward(const TrajectoryBatch& batch, Range samples, const Head& head,
                const WatchOf& watch = nullptr);

  /// A column on the host, from the value that `head` returns for each target. Entries that the
  /// loss mask leaves out are 0.
  Tensor column(const TrajectoryBatch& batch, const Head& head);

  /// The column of a language model's log-probabilities for the response tokens.
  Tensor logprobs(const TrajectoryBatch& batch, SoftmaxRule rule);

  /// The column of a scalar model's values.
  Tensor values(const TrajectoryBatch& batch);

  /// Zeros on the device, for heads to add to.
  Tensor zeros(int64_t count) const {
    return at::zeros({count}, at::device(model_.device()).dtype(at::kFloat));
  }

  /// The sum, on the host, of what the heads have put into such a tensor on each rank. If the
  /// job is stopping, the passes may have been left early, and this throws instead.
  Tensor total(const Tensor& own) const;

  /// Puts back the weights that were gathered or streamed in outside a pass.
  void release_gathered();

  /// Counts a forward pass that ran elsewhere with this model, such as a rollout.
  void count_forward(const PassShape& pass) { flops_ += model_.forward_flops(pass); }

  /// The FLOPs of the passes since the last call, on all ranks together. Recomputation is left out.
  double take_flops() { return std::exchange(flops_, 0); }

  const std::string& name() const { return name_; }
  const ModelSource& source() const { return source_; }
  const RoleOptions& options() const { return options_; }
  const RoleRuntime& runtime() const;
  bool is_trained() const { return training_settings_ != nullptr; }
  Training& training();
  MomentPrecision moments() const;

  /// Whether the role has state of its own, and does not run another role's model.
  bool owns_weights() const { return adapted_ == nullptr; }

  Model& model() const { return model_; }
  /// These two throw if the role has the other kind of head.
  LanguageModel& language_model() const;
  ScalarModel& scalar_model() const;

 private:
  void shard_parameters();
  ParameterSet& own_parameters() { return sharded_ ? sharded_->shards() : model_.parameters(); }
  Group frozen_shard_group() const;
  void run(const TrajectoryBatch& batch, Range samples, const Head& head, const WatchOf& watch,
           bool trains);
  void run_singly(const TrajectoryBatch& batch, const std::vector<Indices>& parts, const Head& head,
                  const WatchOf& watch, bool trains);
  void run_waves(const TrajectoryBatch& batch, const std::vector<Indices>& parts, const Head& head,
                 const WatchOf& watch, bool trains, int64_t wave_microbatches);
  void expect_passes(int64_t count, bool trains);
  void materialize_frozen(const LayerStreaming& streaming);
  void load(const LayerStreaming& streaming);
  MemoryManager& manager() {
    return training_ ? static_cast<MemoryManager&>(training_->memory()) : *frozen_;
  }

  std::string name_;
  const ModelSource& source_;
  const TrainedModelJob* training_settings_ = nullptr;
  RoleOptions options_;
  std::unique_ptr<Model> owned_model_;
  Model& model_;
  Role* adapted_ = nullptr;
  std::optional<ShardedParameters> sharded_;
  int64_t gathered_bytes_ = 0;
  std::optional<RoleRuntime> runtime_;
  std::optional<Training> training_;
  std::optional<InferenceMemoryManager> frozen_;
  double flops_ = 0;
};

}  // namespace ebb
