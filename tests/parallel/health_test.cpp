#include <poll.h>
#include <unistd.h>

#include <array>
#include <future>

#include "parallel/deadline.h"
#include "parallel/health_monitor.h"
#include "parallel/thread_probe.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using namespace std::chrono_literals;
using ::testing::StartsWith;

enum Behaviour { kWorks, kWaits, kBlocked, kFrozen };

/// Three ranks under a monitor, on a simulated clock.
class MonitoredJob {
 public:
  explicit MonitoredJob(std::chrono::seconds timeout) : monitor_(3, timeout) {}

  /// The fault, if any, after the ranks have behaved in this way for a while longer.
  std::string after(std::chrono::seconds time, std::array<Behaviour, 3> ranks) {
    for (int64_t tick = 0; tick < time / detail::kTick; ++tick) {
      for (size_t rank = 0; rank < ranks.size(); ++rank) {
        if (ranks[rank] == kFrozen) continue;
        ++heartbeats_[rank].count;
        heartbeats_[rank].progress += ranks[rank] == kWorks ? 1 : 0;
        heartbeats_[rank].waiting = ranks[rank] == kWaits;
      }
      monitor_.observe(heartbeats_);
    }
    return monitor_.fault();
  }

 private:
  detail::HealthMonitor monitor_;
  std::vector<detail::Heartbeat> heartbeats_ = std::vector<detail::Heartbeat>(3);
};

TEST(HealthMonitor, ARankThatWorksMayKeepTheOthersWaitingForAnyTime) {
  EXPECT_EQ(MonitoredJob(10s).after(1h, {kWorks, kWaits, kWaits}), "");
}

TEST(HealthMonitor, AFrozenRankIsNamedAfterTheTimeoutOrAMinute) {
  for (const auto& [timeout, limit] : {std::pair{10s, 10s}, std::pair{1800s, 60s}}) {
    MonitoredJob job(timeout);
    EXPECT_EQ(job.after(limit - 1s, {kWorks, kFrozen, kFrozen}), "");
    EXPECT_EQ(job.after(1s, {kWorks, kFrozen, kFrozen}), "ranks 1, 2 have stopped answering");
  }
}

TEST(HealthMonitor, ABlockedRankIsNamedWhateverTheOthersDo) {
  MonitoredJob job(100s);
  EXPECT_EQ(job.after(99s, {kWorks, kWaits, kBlocked}), "");
  EXPECT_THAT(job.after(1s, {kWorks, kWaits, kBlocked}),
              StartsWith("rank 2 has kept the others waiting"));
}

TEST(HealthMonitor, ADeadlockCountsFromTheLastProgressOfAnyRank) {
  MonitoredJob job(100s);
  EXPECT_EQ(job.after(500s, {kWaits, kWorks, kWaits}), "");
  EXPECT_EQ(job.after(99s, {kWaits, kWaits, kWaits}), "");
  EXPECT_THAT(job.after(1s, {kWaits, kWaits, kWaits}), StartsWith("every rank has waited"));
}

/// Whether a probe ever finds the thread inactive while it runs `wait` on an empty pipe.
bool seems_stuck(const std::function<void(int pipe)>& wait, std::chrono::milliseconds patience) {
  std::array<int, 2> ends{};
  require(pipe(ends.data()) == 0, "cannot make a pipe");
  std::promise<detail::ThreadProbe> made;
  const std::jthread thread([&] {
    pthread_setname_np(pthread_self(), "probed");
    made.set_value(detail::ThreadProbe());
    wait(ends[0]);
    close(ends[0]);
  });
  detail::ThreadProbe probe = made.get_future().get();
  bool stuck = false;
  for (; !stuck && patience > 0ms; patience -= 20ms) {
    std::this_thread::sleep_for(20ms);
    stuck = !probe.is_active();
  }
  close(ends[1]);
  return stuck;
}

void read_from(int pipe) {
  char byte = 0;
  EXPECT_EQ(read(pipe, &byte, 1), 0);
}

void poll_on(int pipe) {
  pollfd readable{.fd = pipe, .events = POLLIN, .revents = 0};
  EXPECT_EQ(poll(&readable, 1, 600'000), 1);
}

TEST(ThreadProbe, AThreadThatPollsIsActiveAndOneBlockedInAReadIsNot) {
  EXPECT_FALSE(seems_stuck(poll_on, 200ms));
  EXPECT_TRUE(seems_stuck(read_from, 60s));
}

TEST(ThreadProbe, AThreadThatJoinsAWorkerIsAsActiveAsTheWorker) {
  EXPECT_FALSE(seems_stuck([](int pipe) { std::thread(poll_on, pipe).join(); }, 200ms));
  EXPECT_TRUE(seems_stuck([](int pipe) { std::thread(read_from, pipe).join(); }, 60s));
}

}  // namespace
}  // namespace ebb::testing
