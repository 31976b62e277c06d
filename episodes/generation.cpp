#include "episodes/generation.h"

#include <utility>

namespace ebb::detail {

std::vector<SampleUpdate> Generation::take_updates(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  if (patience.count() > 0)
    changed_.wait_for(lock, patience, [&] { return !updates_.empty() || error_; });
  if (updates_.empty() && error_) throw ApiError(*error_);
  return std::exchange(updates_, {});
}

void Generation::cancel(int64_t sample) {
  const std::scoped_lock lock(mutex_);
  cancelled_[sample] = true;
}

void Generation::cancel_all() {
  const std::scoped_lock lock(mutex_);
  cancelled_.assign(cancelled_.size(), true);
}

bool Generation::is_cancelled(int64_t sample) const {
  const std::scoped_lock lock(mutex_);
  return cancelled_[sample];
}

void Generation::publish(SampleUpdate update) {
  const std::scoped_lock lock(mutex_);
  updates_.push_back(std::move(update));
  changed_.notify_one();
}

void Generation::fail(const ApiError& error) {
  const std::scoped_lock lock(mutex_);
  error_ = error;
  changed_.notify_one();
}

void GenerationQueue::push(std::shared_ptr<Generation> generation) {
  const std::scoped_lock lock(mutex_);
  if (error_) return generation->fail(*error_);
  waiting_.push_back(std::move(generation));
  woken_ = true;
  changed_.notify_one();
}

void GenerationQueue::wake() {
  const std::scoped_lock lock(mutex_);
  woken_ = true;
  changed_.notify_one();
}

bool GenerationQueue::wait(std::chrono::milliseconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return woken_; });
  return std::exchange(woken_, false);
}

bool GenerationQueue::empty() const {
  const std::scoped_lock lock(mutex_);
  return waiting_.empty();
}

std::vector<std::shared_ptr<Generation>> GenerationQueue::take_all() {
  const std::scoped_lock lock(mutex_);
  return std::exchange(waiting_, {});
}

void GenerationQueue::close(const ApiError& error) {
  const std::scoped_lock lock(mutex_);
  error_ = error;
  for (const std::shared_ptr<Generation>& generation : waiting_) generation->fail(error);
  waiting_.clear();
}

}  // namespace ebb::detail
