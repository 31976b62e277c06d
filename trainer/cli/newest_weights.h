#pragma once

#include <string>

#include "core/files.h"

namespace ebb::detail {

/// A model that `ebb eval` can load. For a run's folder that is the run's newest policy, and for a
/// checkpoint its policy. Any other name stands for itself.
class NewestWeights {
 public:
  /// A checkpoint is exported to a temporary folder, which lasts as long as this object. That is
  /// done in a child process, so the caller may still fork its ranks. A LoRA policy is merged,
  /// unless `as_adapter` is set.
  NewestWeights(const std::string& name, bool as_adapter);
  ~NewestWeights();
  NewestWeights(const NewestWeights&) = delete;
  NewestWeights& operator=(const NewestWeights&) = delete;

  /// The exit status of the export. If it is not 0, the cause has been logged.
  int status() const { return status_; }

  const std::string& model() const { return model_; }
  bool is_temporary() const { return !temporary_.empty(); }

 private:
  std::string model_;
  fs::path temporary_;
  int status_ = 0;
};

}  // namespace ebb::detail
