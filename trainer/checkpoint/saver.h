#pragma once

#include <atomic>
#include <future>

#include "core/durable_file.h"
#include "trainer/assembly/loop.h"
#include "trainer/assembly/running_job.h"

namespace ebb {

class TileWriter;

namespace detail {

/// Writes a run's checkpoints, one at a time. All ranks call its methods together, between phases.
///
/// Where the host has room, the state on the device is copied there and training goes on while a
/// thread writes. State in the host store is copied too if there is room for that. Otherwise it is
/// written from the store, and the next optimizer step waits until it has been.
class CheckpointSaver {
 public:
  CheckpointSaver(Loop& loop, const RunningJob& running);
  /// Waits for this rank's file, so that a job that fails still completes its checkpoint.
  ~CheckpointSaver();
  CheckpointSaver(const CheckpointSaver&) = delete;
  CheckpointSaver& operator=(const CheckpointSaver&) = delete;

  /// Pins the memory for the copy now, if there is room for all of it, and not in the first save.
  void reserve();

  /// Saves the run as it stands after `step`. Older checkpoints go once that is safe.
  void save(int64_t step, bool in_background);

  /// Returns once the last checkpoint is complete.
  void wait();

  /// Whether this rank is still at work on a checkpoint. It throws if that has failed, and needs no
  /// other rank.
  bool is_busy();

 private:
  TileWriter collect_tiles() const;
  int64_t host_room() const;
  bool take_snapshot(TileWriter& writer);
  void require_shared_folder(const fs::path& partial) const;
  void start_publishing(int64_t step, const fs::path& partial);
  std::optional<FileSum> await_rank(const fs::path& partial, int rank) const;

  Loop& loop_;
  RunningJob running_;
  HostStore host_store_;
  Tensor snapshot_;
  std::chrono::steady_clock::time_point started_;
  std::atomic<bool> abandoned_ = false;
  std::shared_future<void> written_;  // This rank's file.
  std::future<void> published_;       // The whole checkpoint, on rank 0.
};

}  // namespace detail
}  // namespace ebb
