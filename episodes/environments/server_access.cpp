#include "episodes/environments/server_access.h"

#include <sys/resource.h>

#include <thread>

#include "core/log.h"

namespace ebb::detail {
namespace {

using std::chrono::milliseconds;
using Seconds = std::chrono::duration<double>;

constexpr milliseconds kStopCheck(200);
constexpr milliseconds kFirstPause(20);
constexpr milliseconds kLongestPause(1000);

/// The usual soft limit is 1,024 open files, and libcurl has three for each connection.
void allow_files_for(int64_t connections) {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= limit.rlim_max) return;
  limit.rlim_cur = std::min<rlim_t>(limit.rlim_cur + 3 * connections, limit.rlim_max);
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

ServerAccess::ServerAccess(const SourceSettings& settings, std::stop_token cancellation)
    : settings_(settings), cancellation_(std::move(cancellation)), slots_(settings.concurrency) {
  allow_files_for(slots_);
}

ServerAccess::Slot ServerAccess::take_slot() {
  const Seconds patience(settings_.start_seconds + settings_.program.timeout_seconds);
  const auto start = Clock::now();
  std::unique_lock lock(mutex_);
  while (taken_ >= slots_) {
    throw_if_cancelled(cancellation_);
    require(Clock::now() - std::max(start, progress_) < patience, "all ", slots_,
            " connections are held by episodes that have not moved for ", patience.count(),
            " s. Raise concurrency, or the server's own limit");
    slot_freed_.wait_for(lock, kStopCheck);
  }
  ++taken_;
  return {this, [](ServerAccess* access) {
            const std::scoped_lock lock(access->mutex_);
            --access->taken_;
            access->slot_freed_.notify_one();
          }};
}

bool ServerAccess::limit_slots(int64_t most) {
  const std::scoped_lock lock(mutex_);
  if (most < slots_) {
    log::warning(settings_.key, ": the server holds at most ", most,
                 " episodes at once, so the others wait");
    slots_ = most;
  }
  return taken_ > slots_;
}

Json ServerAccess::with_retries(const std::function<Json()>& attempt) {
  bool is_suspect = false;
  int64_t own_failures = 0;
  Seconds waited(0);
  milliseconds next_pause = kFirstPause;
  while (true) {
    try {
      std::unique_lock apart(apart_, std::defer_lock);
      if (is_suspect) apart.lock();
      throw_if_cancelled(cancellation_);
      Json answer = attempt();
      note_progress();
      return answer;
    } catch (const CallFailure& failure) {
      note_progress();
      if (failure.kind() == CallFailure::Kind::kUnavailable) {
        if (waited.count() >= settings_.program.timeout_seconds) throw;
        waited += next_pause;
      } else if (failure.suspects() > 0 && !is_suspect) {
        is_suspect = true;
      } else {
        if (++own_failures > settings_.program.retries) throw;
        log::warning(settings_.key, ": ", failure.what(), "; retry ", own_failures, " of ",
                     settings_.program.retries);
      }
    }
    pause(next_pause);
    next_pause = std::min(2 * next_pause, kLongestPause);
  }
}

void ServerAccess::pause(milliseconds duration) const {
  for (; duration.count() > 0; duration -= kStopCheck) {
    throw_if_cancelled(cancellation_);
    std::this_thread::sleep_for(std::min(duration, kStopCheck));
  }
}

void ServerAccess::note_progress() {
  const std::scoped_lock lock(mutex_);
  progress_ = Clock::now();
}

}  // namespace ebb::detail
