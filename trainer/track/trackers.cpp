#include "trainer/track/trackers.h"

#include <atomic>
#include <exception>
#include <list>

#include "core/log.h"
#include "core/settings/section.h"
#include "core/stop_signal.h"
#include "trainer/track/follower.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kWaitAtTheEnd(15);
constexpr std::chrono::seconds kWaitInAHurry(4);
constexpr std::chrono::milliseconds kSignalCheck(50);

void warn_on_failure(const std::function<void()>& work) {
  try {
    work();
  } catch (const std::exception& error) {
    log::warning("trackers: ", error.what());
  }
}

}  // namespace

class Trackers::Followers {
 public:
  Followers(const TrackerSettings& settings, const JobRecord& record, const fs::path& folder)
      : run_(folder, record.yaml, /*is_live=*/true) {
    run_.save_outcome(std::nullopt);
    for (const TrackerKind& kind : tracker_kinds(settings)) {
      followers_.emplace_back(kind, run_, record.locate(kind.key));
    }
    Followers* none = nullptr;
    if (current.compare_exchange_strong(none, this)) next_handler = std::set_terminate(terminate);
  }

  ~Followers() {
    Followers* self = this;
    if (current.compare_exchange_strong(self, nullptr)) std::set_terminate(next_handler);
  }

  void notify() {
    for (Follower& follower : followers_) follower.notify();
  }

  void end(Outcome outcome, bool hurry) {
    if (ended_.exchange(true)) return;
    for (Follower& follower : followers_) follower.end(outcome);
    warn_on_failure([&] { run_.save_outcome(outcome); });
    const Clock::time_point start = Clock::now();
    const auto has_time = [&] {
      return Clock::now() - start <
             (hurry || StopSignal::pending() ? kWaitInAHurry : kWaitAtTheEnd);
    };
    for (Follower& follower : followers_) {
      while (has_time() && !follower.wait_for(kSignalCheck)) continue;
      follower.report();
      follower.abandon();
    }
  }

 private:
  /// The binary does not catch most failures, so they end the process without any destructor.
  [[noreturn]] static void terminate() {
    if (Followers* followers = current) followers->end(Outcome::kFailed, /*hurry=*/true);
    next_handler.load()();
    std::abort();
  }

  static inline std::atomic<Followers*> current;
  static inline std::atomic<std::terminate_handler> next_handler;

  const TrackedRun run_;
  std::list<Follower> followers_;
  std::atomic<bool> ended_;
};

Trackers::Trackers(const std::shared_ptr<const TrackerSettings>& settings, const JobRecord& record,
                   const fs::path& run) {
  if (!settings) return;
  warn_on_failure([&] { followers_ = std::make_unique<Followers>(*settings, record, run); });
}

Trackers::~Trackers() { finish(Outcome::kFailed); }

void Trackers::notify() {
  if (followers_) followers_->notify();
}

void Trackers::finish(Outcome outcome) {
  if (followers_) followers_->end(outcome, /*hurry=*/outcome == Outcome::kStopped);
}

}  // namespace ebb::detail
