#include "parallel/deadline.h"

#include <pthread.h>

#include <algorithm>
#include <condition_variable>
#include <cstdlib>

#include "core/log.h"
#include "core/text.h"

namespace ebb::detail {

std::chrono::seconds silence_limit(std::chrono::seconds timeout) {
  return std::clamp(timeout, std::chrono::seconds(5), std::chrono::seconds(60));
}

bool sleep_unless_stopped(const std::stop_token& stop, std::chrono::milliseconds duration) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  return !std::condition_variable_any().wait_for(lock, stop, duration,
                                                 [&] { return stop.stop_requested(); });
}

std::string blame_ranks(const std::vector<int>& ranks, const std::string& fault) {
  if (ranks.empty()) return "";
  std::vector<std::string> numbers(ranks.size());
  std::ranges::transform(ranks, numbers.begin(), [](int rank) { return std::to_string(rank); });
  return ranks.size() == 1 ? concat("rank ", numbers[0], " has ", fault)
                           : concat("ranks ", join(numbers), " have ", fault);
}

void end_job(const std::string& fault) {
  log::error(fault, ", so the job ends. The same command resumes it");
  std::_Exit(1);
}

Deadline::Deadline(std::chrono::seconds limit, std::string fault)
    : left_(limit),
      fault_(std::move(fault)),
      thread_([this](const std::stop_token& stop) { count_down(stop); }) {}

void Deadline::restart(std::chrono::seconds limit) {
  const std::scoped_lock lock(mutex_);
  left_ = limit;
}

void Deadline::set_fault(std::string fault) {
  const std::scoped_lock lock(mutex_);
  fault_ = std::move(fault);
}

void Deadline::count_down(const std::stop_token& stop) {
  pthread_setname_np(pthread_self(), "ebb-deadline");
  while (sleep_unless_stopped(stop, kTick)) {
    const std::scoped_lock lock(mutex_);
    left_ -= kTick;
    if (left_.count() <= 0) end_job(fault_);
  }
}

}  // namespace ebb::detail
