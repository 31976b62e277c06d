#pragma once

#include <sched.h>

#include <deque>
#include <functional>
#include <future>
#include <thread>
#include <utility>

namespace ebb::detail {

/// The number of CPUs that this process may run on.
inline size_t usable_cpus() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof(mask), &mask) == 0 ? CPU_COUNT(&mask)
                                                        : std::thread::hardware_concurrency();
}

/// Runs tasks on several threads, and hands their results to `consume` on the calling thread, in
/// the order in which the tasks were added. A task's exception is rethrown in its turn.
template <typename Result>
class OrderedTasks {
 public:
  OrderedTasks(size_t slots, std::function<void(Result)> consume)
      : slots_(slots), consume_(std::move(consume)) {}

  /// Waits for a free slot, and starts `task(slot)`. No two running tasks have the same slot.
  template <typename Task>
  void add(Task task) {
    if (running_.size() == slots_) consume_oldest();
    running_.push_back(std::async(std::launch::async, std::move(task), added_++ % slots_));
  }

  void finish() {
    while (!running_.empty()) consume_oldest();
  }

 private:
  void consume_oldest() {
    // If the task or `consume` throws, the later results are discarded with this list.
    std::deque<std::future<Result>> running = std::exchange(running_, {});
    consume_(running.front().get());
    running.pop_front();
    running_ = std::move(running);
  }

  size_t slots_;
  std::function<void(Result)> consume_;
  size_t added_ = 0;
  std::deque<std::future<Result>> running_;
};

}  // namespace ebb::detail
