#include "trainer/track/follower.h"

#include <utility>

#include "core/log.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kFirstPause(1);
constexpr std::chrono::seconds kLongestPause(120);

}  // namespace

Follower::Follower(TrackerKind kind, const TrackedRun& run, std::string origin)
    : kind_(std::move(kind)),
      run_(run),
      origin_(std::move(origin)),
      thread_([this](const std::stop_token& stop) { keep_trying(stop); }) {}

void Follower::notify() {
  const std::scoped_lock lock(mutex_);
  has_news_ = true;
  changed_.notify_all();
}

void Follower::end(Trackers::Outcome outcome) {
  const std::scoped_lock lock(mutex_);
  outcome_ = outcome;
  changed_.notify_all();
}

bool Follower::wait_for(std::chrono::milliseconds time) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, time, [&] { return ended_; });
}

void Follower::report() {
  const std::scoped_lock lock(mutex_);
  if (complete_) return;
  log::warning(origin_, ": the tracker does not have all of the run (",
               failure_.empty() ? "it took too long" : failure_, "). To send the rest: ebb track ",
               run_.folder().string());
}

std::optional<Trackers::Outcome> Follower::outcome() {
  const std::scoped_lock lock(mutex_);
  return outcome_;
}

void Follower::keep_trying(const std::stop_token& stop) {
  std::chrono::seconds pause = kFirstPause;
  std::unique_lock lock(mutex_);
  while (!stop.stop_requested()) {
    const Clock::time_point start = Clock::now();
    const bool is_last_attempt = outcome_.has_value();
    lock.unlock();
    try {
      follow(stop);
    } catch (const std::exception& error) {
      if (!stop.stop_requested()) note_failure(error.what());
    }
    lock.lock();
    if (complete_ || is_last_attempt) break;
    if (Clock::now() - start > kLongestPause) pause = kFirstPause;
    changed_.wait_for(lock, stop, pause, [&] { return outcome_.has_value(); });
    pause = std::min(2 * pause, kLongestPause);
  }
  ended_ = true;
  changed_.notify_all();
}

void Follower::follow(const std::stop_token& stop) {
  const std::unique_ptr<Tracker> tracker = kind_.connect(run_, stop);
  if (!std::exchange(announced_, true)) log::info(kind_.key, ": ", tracker->location());
  MetricsReader reader(run_.folder());
  for (;;) {
    // The outcome is taken first, so that no line can be added between the read and the end.
    const std::optional<Trackers::Outcome> ending = outcome();
    catch_up(*tracker, reader, stop);
    if (ending) tracker->end(*ending);

    std::unique_lock lock(mutex_);
    failure_.clear();
    complete_ = ending.has_value();
    if (complete_ || !changed_.wait(lock, stop, [&] { return has_news_ || outcome_; })) return;
    has_news_ = false;
  }
}

void Follower::note_failure(const std::string& cause) {
  // Once the run has ended, `report` gives the warning.
  if (!outcome() && !std::exchange(warned_, true)) {
    log::warning(origin_, ": ", cause, ". The run goes on, and the tracker catches up when it can");
    announced_ = false;
  } else {
    log::debug(origin_, ": ", cause);
  }
  const std::scoped_lock lock(mutex_);
  failure_ = cause;
}

}  // namespace ebb::detail
