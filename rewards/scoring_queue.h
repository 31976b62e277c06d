#pragma once

#include <condition_variable>
#include <future>
#include <mutex>

#include "rewards/sample_scorer.h"

namespace ebb::detail {

/// Scores the samples of one round on other threads, as they end. A call of a reward gets all that
/// is ready for it, and a reward with several workers has several calls at once. The rewards take
/// turns, because two programs may use the same files.
class ScoringQueue {
 public:
  /// The scorers must outlive the queue. Those that need the trainer's thread run in `scores`.
  ScoringQueue(const std::vector<SampleScorer*>& scorers, const RunProgress& progress,
               ScoringRound round, int64_t group_size);

  /// Waits for the calls in progress, and makes no further one.
  ~ScoringQueue();

  void add(std::vector<EndedSample> samples);

  /// Completes the round with those of `samples` that it lacks. Returns false, and changes nothing,
  /// if it holds a sample that is not among them.
  bool complete(std::vector<EndedSample> samples);

  bool is_complete() const { return complete_; }

  /// Waits for one scorer's scores of the completed round. Throws the Error of a reward that
  /// failed.
  SampleScores scores(SampleScorer& scorer);

 private:
  struct Progress {
    std::vector<const EndedSample*> waiting;  // In the order in which they have ended.
    SampleScores scores;
    int64_t calls = 0;  // Those in progress.
  };

  void insert(EndedSample sample);
  std::vector<const EndedSample*> take_ready(Reward::Unit unit, Progress& progress);
  std::pair<SampleScorer*, std::vector<const EndedSample*>> next_call();
  void work();

  RunProgress run_progress_;
  std::shared_ptr<const ScoringRound> round_;
  int64_t group_size_;
  std::vector<SampleScorer*> background_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<int64_t, EndedSample> samples_;
  std::map<int64_t, int64_t> ended_in_group_;
  std::map<SampleScorer*, Progress> progress_;
  SampleScorer* active_ = nullptr;  // The one that has calls in progress.
  bool complete_ = false;
  bool abandoned_ = false;
  std::exception_ptr failure_;
  std::vector<std::future<void>> threads_;  // They are last, so that they end first.
};

}  // namespace ebb::detail
