#pragma once

#include <chrono>

#include "trainer/assembly/loop.h"
#include "trainer/assembly/running_job.h"
#include "trainer/checkpoint/saver.h"
#include "trainer/run/run_folder.h"
#include "trainer/track/trackers.h"
#include "trainer/watch/event_file.h"

namespace ebb {
namespace detail {
class ParentRun;
}

/// Runs a job's steps, and on rank 0 keeps its output folder.
class Run {
 public:
  /// `folder` is null on the other ranks. The run goes on after `done` steps, from their
  /// checkpoint. With a `parent`, that checkpoint is the parent's.
  Run(Loop& loop, const RunningJob& running, RunFolder* folder, int64_t done,
      const detail::ParentRun* parent = nullptr);
  ~Run() { running_.runtime.engine.record_into(nullptr); }
  Run(const Run&) = delete;
  Run& operator=(const Run&) = delete;

  /// A job that ends early saves its last whole step if that is sound, and logs why it ends and how
  /// to go on. After a signal it returns false. After a failed reward or divergence, all ranks
  /// throw an Error.
  bool all_steps();

 private:
  void train_to_the_end();
  Metrics one_step();
  bool is_new_best(const Metrics& metrics);
  Metrics train_step(std::string& sample_lines);
  bool validation_is_due() const;
  void validate(Metrics& metrics);
  void validate_start();
  void make_up_validation();
  void record(const Metrics& metrics, const std::string& sample_lines);
  void save(bool in_background);
  void prune(int64_t spared) const;
  void close_timeline();
  void finish();
  bool end_early(const detail::Stopped& stopped);

  Loop& loop_;
  RunningJob running_;
  const Job& job_;
  std::optional<double> peak_tflops_;
  RunFolder* folder_;
  const int64_t resumed_step_;
  const bool validates_start_;
  int64_t step_;        ///< The last whole step.
  int64_t saved_step_;  ///< The step of the newest checkpoint.
  Json loop_state_;     ///< The loop's state after the last whole step.
  bool sound_ = true;   ///< Whether the weights after that step are worth saving.
  std::optional<double> best_merit_;
  bool looked_for_best_metric_ = false;
  std::chrono::steady_clock::time_point start_;
  std::optional<EventFile> events_;
  std::optional<detail::Trackers> trackers_;
  std::optional<Timeline> timeline_;
  detail::CheckpointSaver saver_;
};

}  // namespace ebb
