#pragma once

#include "parallel/group.h"
#include "trainer/config/job.h"

namespace ebb::detail {

/// Turns the runs, checkpoints and `peft` adapters that a job names as models into Hugging Face
/// models. A run stands for its newest weights, and a checkpoint is exported.
class ModelPaths {
 public:
  enum class Use {
    kTraining,    ///< The weights go into the run's folder `start`, and so outlast the other run.
    kEvaluation,  ///< Exports last as long as this object.
    kPlan,        ///< Only adapters are exported.
  };

  /// `recorded` are the fingerprints of the checkpoint that the job goes on from, and `parent_run`
  /// is the other run that has it.
  explicit ModelPaths(Use use, Json recorded = {}, fs::path parent_run = {})
      : use_(use), recorded_(std::move(recorded)), parent_run_(std::move(parent_run)) {}
  ~ModelPaths();
  ModelPaths(const ModelPaths&) = delete;
  ModelPaths& operator=(const ModelPaths&) = delete;

  /// All ranks call it, and rank 0 does the work. A trained model that is an adapter gets its
  /// `lora.rank`.
  void resolve(Job& job, const Group& world = {});

 private:
  int64_t resolve_model(ModelJob& model, const std::string& role, const fs::path& run,
                        const Group& world);
  std::string weights_of(const std::string& path, const std::string& role, const fs::path& run);
  fs::path newest_weights(const fs::path& path, const std::string& role,
                          const fs::path& target) const;

  Use use_;
  Json recorded_;
  fs::path parent_run_;
  fs::path temporary_;
};

}  // namespace ebb::detail
