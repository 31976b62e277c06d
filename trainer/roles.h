#pragma once

#include "memory/base_trainer_memory_manager.h"
#include "memory/inference_memory_manager.h"
#include "memory/phase_runner.h"
#include "trainer/job_inputs.h"
#include "trainer/metrics.h"
#include "trainer/plan/run_sizes.h"
#include "trainer/site.h"

namespace ebb {

class Model;

/// What all the roles of a job share.
struct Stage {
  const Job& job;
  const Site& site;
  CopyEngine& engine;
  PhaseRunner& runner;
  const RunSizes& sizes;
  StateWindow* window;  ///< Null if nothing is streamed.
};

/// The version that the job's `memory.backend` means for this model.
std::string backend_for(const Job& job, const Model& model);

DdpOptions ddp_options(const Job& job);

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

  /// What a loss must be multiplied by.
  double loss_scale() const { return optimizer_->loss_scale(); }

  /// Adds the gradient of this rank's part of such a loss.
  void backward(const Tensor& loss, bool last_microbatch) { ddp_.backward(loss, last_microbatch); }

  /// Sums the gradients over the ranks. All call it, before any other collective.
  void finish_backward() { ddp_.finish_grad_sync(); }

  /// One optimizer step, at the rate of the job's step `job_step`.
  void step(int64_t job_step, Metrics& metrics);

  const std::string& name() const { return name_; }

 private:
  std::string name_;
  PhaseRunner& runner_;
  RateSchedule rate_;
  int64_t total_steps_;
  std::string backend_;
  DistributedDataParallel ddp_;
  std::unique_ptr<MixedPrecisionOptimizer> optimizer_;
  std::unique_ptr<BaseTrainerMemoryManager> memory_;
  int64_t skipped_updates_ = 0;
};

/// A model with the role that holds its memory.
template <typename Head, typename Role>
struct Cast {
  template <typename... Settings>
  Cast(const std::string& name, const ModelSource& source, const Stage& stage,
       const Settings&... settings)
      : model(source.config, stage.site.options()), role(name, model, source, settings..., stage) {}

  Head model;
  Role role;
};

}  // namespace ebb
