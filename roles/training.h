#pragma once

#include "memory/base_trainer_memory_manager.h"
#include "model/model.h"
#include "roles/footprint.h"
#include "roles/metrics.h"

namespace ebb {

/// The memory backend that `memory.backend` selects for these parameters.
std::string backend_for(const MemoryJob& memory, const ParameterSet& parameters);

DdpOptions ddp_options(const RoleOptions& options);

/// Everything that trains one model: its DDP wrapper, its optimizer and their memory manager.
class Training {
 public:
  /// `parameters` are the model's own, or under full sharding their shards. `layers` are needed if
  /// the plan streams the role by layer.
  Training(std::string role, const Model& model, ParameterSet& parameters,
           const TrainedModelJob& settings, const RoleContext& context, UnitSequence layers = {});

  /// The state that the constructor would allocate for parameters that `replicas` also hold.
  static Footprint footprint(const std::string& role, ParameterSet& parameters,
                             const DataGroups& replicas, const RoleOptions& options,
                             MomentPrecision moments = MomentPrecision::kFp32,
                             const LayerStreaming& streaming = {}, const UnitSequence& layers = {});

  /// Takes one optimizer step, at the learning rate of the job's step `job_step`.
  void step(int64_t job_step, Metrics& metrics);

  int64_t& skipped_updates() { return skipped_updates_; }
  /// The updates that were skipped since the last that was applied. Overflows that a lower loss
  /// scale may cure do not count.
  int64_t& skipped_in_a_row() { return skipped_in_a_row_; }
  const TrainedModelJob& settings() const { return settings_; }
  DistributedDataParallel& ddp() { return ddp_; }
  MixedPrecisionOptimizer& optimizer() { return *optimizer_; }
  BaseTrainerMemoryManager& memory() { return *memory_; }

 private:
  std::string role_;
  const TrainedModelJob& settings_;
  PhaseRunner& runner_;
  int64_t idle_steps_;
  int64_t job_steps_;
  std::string backend_;
  DistributedDataParallel ddp_;
  std::unique_ptr<MixedPrecisionOptimizer> optimizer_;
  std::unique_ptr<BaseTrainerMemoryManager> memory_;
  int64_t skipped_updates_ = 0;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace ebb
