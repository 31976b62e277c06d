#pragma once

#include "memory/inference_memory_manager.h"
#include "memory/phase_runner.h"
#include "optim/mixed_precision_optimizer.h"
#include "trainer/job_inputs.h"
#include "trainer/metrics.h"
#include "trainer/site.h"

namespace ebb {

class Model;

/// What all the roles of a job share.
struct Stage {
  const Job& job;
  const Site& site;
  CopyEngine& engine;
  PhaseRunner& runner;
};

/// Fills a model that is not trained, and hands it to the phase runner under `name`.
class FrozenRole {
 public:
  FrozenRole(const std::string& name, Model& model, const ModelSource& source, const Stage& stage);

 private:
  InferenceMemoryManager memory_;
};

/// The same for a model that is trained, which also gets a DDP wrapper and an optimizer.
class TrainedRole {
 public:
  TrainedRole(std::string name, Model& model, const ModelSource& source,
              const TrainedModelJob& settings, const Stage& stage);

  /// Adds the gradient of this rank's part of a loss.
  void backward(const Tensor& loss, bool last_microbatch);

  /// Sums the gradients over the ranks. All call it, before any other collective.
  void finish_backward() { ddp_.finish_grad_sync(); }

  /// One optimizer step, at the rate of the job's step `job_step`.
  void step(int64_t job_step, Metrics& metrics);

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  RateSchedule rate_;
  int64_t total_steps_;
  std::string backend_;
  DistributedDataParallel ddp_;
  std::unique_ptr<MixedPrecisionOptimizer> optimizer_;
  std::unique_ptr<MemoryManager> memory_;
  int64_t skipped_updates_ = 0;
};

}  // namespace ebb
