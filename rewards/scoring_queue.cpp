#include "rewards/scoring_queue.h"

namespace ebb::detail {

ScoringQueue::ScoringQueue(const std::vector<SampleScorer*>& scorers, const RunProgress& progress,
                           ScoringRound round, int64_t group_size)
    : run_progress_(progress),
      round_(std::make_shared<const ScoringRound>(std::move(round))),
      group_size_(group_size) {
  for (SampleScorer* scorer : scorers) {
    progress_[scorer] = {};
    if (scorer->needs_trainer_thread()) continue;
    background_.push_back(scorer);
    threads_.resize(std::max(std::ssize(threads_), scorer->reward().concurrency()));
  }
  for (std::future<void>& thread : threads_)
    thread = std::async(std::launch::async, [this] { work(); });
}

ScoringQueue::~ScoringQueue() {
  const std::scoped_lock lock(mutex_);
  abandoned_ = true;
  changed_.notify_all();
}

void ScoringQueue::insert(EndedSample sample) {
  const int64_t index = sample.index;
  if (samples_.contains(index)) return;
  const EndedSample& kept = samples_[index] = std::move(sample);
  ++ended_in_group_[kept.group];
  for (auto& [scorer, progress] : progress_) {
    if (scorer->applies_to(kept)) progress.waiting.push_back(&kept);
  }
}

void ScoringQueue::add(std::vector<EndedSample> samples) {
  const std::scoped_lock lock(mutex_);
  for (EndedSample& sample : samples) insert(std::move(sample));
  changed_.notify_all();
}

bool ScoringQueue::complete(std::vector<EndedSample> samples) {
  const std::scoped_lock lock(mutex_);
  const auto is_known = [&](const EndedSample& sample) {
    const auto known = samples_.find(sample.index);
    return known != samples_.end() && known->second == sample;
  };
  if (std::ranges::count_if(samples, is_known) != std::ssize(samples_)) return false;
  for (EndedSample& sample : samples) insert(std::move(sample));
  complete_ = true;
  changed_.notify_all();
  return true;
}

std::vector<const EndedSample*> ScoringQueue::take_ready(Reward::Unit unit, Progress& progress) {
  std::vector<const EndedSample*> ready;
  if (!complete_ && unit == Reward::Unit::kRound) return ready;
  for (const EndedSample* sample : std::exchange(progress.waiting, {})) {
    const bool is_ready =
        complete_ || unit == Reward::Unit::kSample || ended_in_group_[sample->group] == group_size_;
    (is_ready ? ready : progress.waiting).push_back(sample);
  }
  // Single samples stay in their order, which then does not depend on how fast the reward is.
  if (unit != Reward::Unit::kSample) std::ranges::sort(ready, {}, &EndedSample::index);
  return ready;
}

/// Returns no scorer if none can be called now.
std::pair<SampleScorer*, std::vector<const EndedSample*>> ScoringQueue::next_call() {
  for (SampleScorer* scorer : background_) {
    Progress& progress = progress_[scorer];
    if ((active_ != nullptr && scorer != active_) ||
        progress.calls == scorer->reward().concurrency()) {
      continue;
    }
    std::vector<const EndedSample*> ready = take_ready(scorer->reward().unit(), progress);
    if (!ready.empty()) return {scorer, std::move(ready)};
  }
  return {};
}

void ScoringQueue::work() {
  std::unique_lock lock(mutex_);
  while (!abandoned_ && !failure_) {
    const auto [scorer, samples] = next_call();
    if (scorer == nullptr) {
      changed_.wait(lock);
      continue;
    }
    Progress& progress = progress_[active_ = scorer];
    ++progress.calls;
    lock.unlock();
    SampleScores scores;
    std::exception_ptr failure;
    try {
      scores = scorer->score(samples, run_progress_, round_);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    progress.scores.merge(scores);
    if (--progress.calls == 0) active_ = nullptr;
    if (!failure_) failure_ = failure;
    changed_.notify_all();
  }
}

SampleScores ScoringQueue::scores(SampleScorer& scorer) {
  std::unique_lock lock(mutex_);
  Progress& progress = progress_.at(&scorer);
  if (scorer.needs_trainer_thread()) {
    const std::vector<const EndedSample*> all = take_ready(Reward::Unit::kRound, progress);
    lock.unlock();
    progress.scores.merge(scorer.score(all, run_progress_, round_));
    return progress.scores;
  }
  changed_.wait(lock,
                [&] { return failure_ || (progress.waiting.empty() && progress.calls == 0); });
  if (failure_) std::rethrow_exception(failure_);
  return progress.scores;
}

}  // namespace ebb::detail
