#pragma once

#include <string>

#include "trainer/config/job.h"

namespace ebb {

/// A job's `output_dir`, which rank 0 keeps. No other job can use it while this object lasts.
class RunFolder {
 public:
  /// Writes nothing. A folder that is in use, or holds work that this job would overwrite, is an
  /// InputError.
  explicit RunFolder(const Job& job);
  ~RunFolder();
  RunFolder(const RunFolder&) = delete;
  RunFolder& operator=(const RunFolder&) = delete;

  bool holds_run() const;
  bool is_finished() const;

  /// Writes the resolved job, and clears away what an earlier attempt left after `step`.
  void begin(int64_t step);

  void append(const std::string& metrics, const std::string& samples) const;

  /// Waits for the disk to hold all that was appended.
  void sync() const;

  /// Call once the last step's results are all there.
  void mark_finished() const;

 private:
  void lock();
  void inspect() const;
  bool holds_work() const;
  void require_continuation() const;
  std::optional<int64_t> finished_steps() const;

  const Job& job_;
  const fs::path& path_;
  int lock_ = -1;
};

}  // namespace ebb
