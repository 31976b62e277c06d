#include "trainer/watch/follow.h"

#include <algorithm>
#include <chrono>
#include <set>
#include <thread>
#include <utility>

#include "core/log.h"
#include "core/stop_signal.h"
#include "trainer/watch/report.h"

namespace ebb::detail {
namespace {

using Clock = std::chrono::steady_clock;
using Seconds = std::chrono::duration<double>;

/// The pause after an update is at least this many times as long as the update, so that large runs
/// do not keep a core and a disk busy.
constexpr double kPausePerUpdate = 9;

void sleep_unless_stopped(Seconds pause) {
  const auto end = Clock::now() + pause;
  while (!StopSignal::asked() && Clock::now() < end) {
    std::this_thread::sleep_for(std::chrono::milliseconds(50));
  }
}

bool all_have_ended(const Report& report) {
  return report.found().empty_places.empty() && report.unfinished_runs() == 0;
}

/// The runs of a sweep often follow each other, and a run has no folder until its models are
/// loaded.
Seconds wait_for_more(const Report& report, const FollowOptions& options) {
  const bool only_named = std::ranges::all_of(report.found().runs, &FoundRun::is_named);
  return Seconds(only_named ? 0 : options.wait_seconds);
}

/// Logs each problem once, and the state of the runs whenever it changes.
class Narrator {
 public:
  void tell(const Report& report, Seconds wait) {
    for (const std::string& problem : report.problems()) {
      if (problems_.insert(problem).second) log::warning(problem);
    }
    const auto runs = std::ssize(report.found().runs);
    std::string state =
        runs == 0 ? "waiting for a run"
                  : concat("runs that have ended: ", runs - report.unfinished_runs(), " of ", runs);
    if (!all_have_ended(report)) {
      state += ". Ctrl-C stops following";
    } else if (wait.count() > 0) {
      state += concat(". Waiting ", wait.count(), " s for another to appear");
    }
    if (std::exchange(state_, state) != state) log::info(state);
  }

 private:
  std::set<std::string> problems_;
  std::string state_;
};

}  // namespace

void follow_runs(const std::vector<fs::path>& places, const fs::path& output,
                 const FollowOptions& options, std::ostream& out) {
  require_input(options.interval_seconds > 0 && options.wait_seconds >= 0,
                "--interval and --wait must be numbers of seconds");
  const StopSignal signal;
  const Seconds interval(options.interval_seconds);
  Report report(places);
  Narrator narrator;
  Clock::time_point last_change;
  for (bool first = true;; first = false) {
    const Clock::time_point start = Clock::now();
    const bool changed = report.refresh();
    if (changed) last_change = start;
    const Seconds wait = wait_for_more(report, options);
    const bool last =
        StopSignal::asked() || (all_have_ended(report) && start - last_change >= wait);
    if (changed || last) {
      write_file(output, last ? report.page() : report.page(interval.count()));
    }
    if (first) out << output.string() << '\n' << std::flush;
    narrator.tell(report, wait);
    if (last) return;
    sleep_unless_stopped(std::max<Seconds>(interval, kPausePerUpdate * (Clock::now() - start)));
  }
}

}  // namespace ebb::detail
