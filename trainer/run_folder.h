#pragma once

#include <functional>
#include <string>

#include "trainer/config/job.h"

namespace ebb {

/// A job's `output_dir`. Nothing of an earlier run is ever overwritten.
class RunFolder {
 public:
  /// Writes a model into the folder that it is given.
  using Writer = std::function<void(const fs::path&)>;

  /// True if the folder holds this very job, finished, and false if it holds no run. Any other run
  /// there is an InputError.
  static bool is_finished(const Job& job);

  /// Claims the folder, and writes the resolved job.
  explicit RunFolder(const Job& job);

  void append_metrics(const std::string& lines) const;
  void append_samples(const std::string& lines) const;

  fs::path timeline_path() const { return job_.output_dir / "timeline.json"; }
  fs::path profile_path() const { return job_.output_dir / "profile.txt"; }

  /// Each appears whole or not at all. An old checkpoint goes only once the new one is there.
  void save_checkpoint(int64_t step, const Writer& write) const;
  void save_policy(const Writer& write) const;

 private:
  fs::path checkpoint_path(int64_t step) const;

  const Job& job_;
};

}  // namespace ebb
