#pragma once

#include <condition_variable>
#include <future>
#include <mutex>

#include "rewards/sample_scorer.h"

namespace ebb::detail {

/// Scores the samples of one round on another thread, as they end. Each call of a reward gets all
/// that has become ready for it since its last call. The rewards take turns, because two programs
/// may use the same files.
class ScoringQueue {
 public:
  /// The scorers must outlive the queue. Those that need the trainer's thread run in `scores`.
  ScoringQueue(const std::vector<SampleScorer*>& scorers, const RunProgress& progress,
               ScoringRound round, int64_t group_size);

  /// Waits for the call that is in progress, and makes no further one.
  ~ScoringQueue();

  void add(EndedSample sample);

  /// Completes the round with those of `samples` that it lacks. Returns false, and changes nothing,
  /// if it holds a sample that is not among them.
  bool complete(std::vector<EndedSample> samples);

  bool is_complete() const { return complete_; }

  /// Waits for one scorer's scores of the completed round. Throws the Error of a reward that
  /// failed.
  SampleScores scores(SampleScorer& scorer);

 private:
  struct Progress {
    std::map<int64_t, const EndedSample*> waiting;
    SampleScores scores;
    bool is_busy = false;
  };

  void insert(EndedSample sample);
  std::vector<const EndedSample*> take_ready(Reward::Unit unit, Progress& progress);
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
  bool complete_ = false;
  bool abandoned_ = false;
  std::exception_ptr failure_;
  std::future<void> worker_;  // It is last, so that its thread ends first.
};

}  // namespace ebb::detail
