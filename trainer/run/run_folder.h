#pragma once

#include <string>

#include "core/json.h"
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

  /// Makes the constructor's checks of what the folder holds. A job with `train.data_epochs`
  /// repeats them once its steps are known.
  void inspect() const;

  bool holds_run() const;
  bool is_finished() const;

  /// Writes the resolved job, and clears away what an earlier attempt left after `step`.
  void begin(int64_t step);

  /// Records which checkpoint of another run this one goes on from.
  void set_parent(const Json& description) const;

  void append(const std::string& metrics, const std::string& samples) const;
  void append_validation_samples(const std::string& lines) const;

  /// Whether the last line of the metrics is that of `step`, and has no validation.
  bool lacks_validation(int64_t step) const;

  /// Adds the members of `values` to the last line of the metrics.
  void add_to_last_metrics(const Json& values) const;

  /// Waits for the disk to hold all that was appended.
  void sync() const;

  /// Call once the last step's results are all there.
  void mark_finished() const;

  /// Sets aside the checkpoints after step `proven`, and lets the next job in this folder change
  /// the settings of the optimizers.
  void mark_diverged(int64_t proven) const;

 private:
  void lock();
  bool holds_work() const;
  void require_continuation() const;
  std::optional<int64_t> finished_steps() const;

  const Job& job_;
  const fs::path& path_;
  int lock_ = -1;
};

}  // namespace ebb
