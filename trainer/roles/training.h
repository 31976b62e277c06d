#pragma once

#include "memory/base_trainer_memory_manager.h"
#include "model/model.h"
#include "trainer/metrics.h"
#include "trainer/roles/run_context.h"

namespace ebb {

/// The version that the job's `memory.backend` means for these parameters.
std::string backend_for(const Job& job, const ParameterSet& parameters);

DdpOptions ddp_options(const Job& job);

/// All that trains one model: its DDP wrapper, its optimizer and their memory manager.
class Training {
 public:
  /// `parameters` are the model's own, or under full sharding their shards.
  Training(std::string role, const Model& model, ParameterSet& parameters,
           const TrainedModelJob& settings, const RunContext& context);

  /// One optimizer step, at the rate of the job's step `job_step`.
  void step(int64_t job_step, Metrics& metrics);

  int64_t& skipped_updates() { return skipped_updates_; }
  /// Those since the last update that was applied, without overflows that the loss scale explains.
  int64_t& skipped_in_a_row() { return skipped_in_a_row_; }
  const TrainedModelJob& settings() const { return settings_; }
  DistributedDataParallel& ddp() { return ddp_; }
  MixedPrecisionOptimizer& optimizer() { return *optimizer_; }
  BaseTrainerMemoryManager& memory() { return *memory_; }

 private:
  std::string role_;
  const TrainedModelJob& settings_;
  const RunContext& context_;
  std::string backend_;
  DistributedDataParallel ddp_;
  std::unique_ptr<MixedPrecisionOptimizer> optimizer_;
  std::unique_ptr<BaseTrainerMemoryManager> memory_;
  int64_t skipped_updates_ = 0;
  int64_t skipped_in_a_row_ = 0;
};

}  // namespace ebb
