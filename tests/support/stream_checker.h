#pragma once

#include <ATen/record_function.h>

#include <map>
#include <string>
#include <vector>

#include "core/device.h"
#include "core/stream_observer.h"

namespace ebb::detail {

/// Finds missing waits between streams without a GPU, as ThreadSanitizer does between threads.
///
/// While a checker exists, the CPU `Stream`s of its thread are distinct, and an `Event` is not done
/// until the host has waited for it. Operations still run at once, so no result changes. The test
/// fails if two accesses to the same bytes of a `Region` or of the host store, at least one of them
/// a write or an unmapping, are not ordered by events.
///
/// Construct the checker before the streams and the memory that it is to watch. `on_ranks` gives
/// each rank a checker of its own if the calling thread has one.
class StreamChecker : public StreamObserver {
 public:
  /// A vector clock. Entry `s` is the last tick of stream `s` that is known to have finished.
  using Clock = std::vector<int64_t>;

  static constexpr c10::StreamId kCompute = 0;  ///< LibTorch's default stream.
  static constexpr c10::StreamId kHost = 1;     ///< The host's own work counts as a stream.

  StreamChecker();
  ~StreamChecker() override;
  StreamChecker(const StreamChecker&) = delete;
  StreamChecker& operator=(const StreamChecker&) = delete;

  /// A checker for "cpu", and null for a device that has real streams.
  static std::unique_ptr<StreamChecker> on(const std::string& device) {
    return device == "cpu" ? std::make_unique<StreamChecker>() : nullptr;
  }

  /// This thread's checker, or null.
  static StreamChecker* active() { return static_cast<StreamChecker*>(stream_observer); }

  c10::StreamId new_stream();
  c10::StreamId current_stream() const { return current_; }
  c10::StreamId exchange_stream(c10::StreamId stream) { return std::exchange(current_, stream); }

  /// The point after all the work that is queued on `stream` so far.
  Clock record(c10::StreamId stream) { return tick(stream); }

  /// Orders the later work of `stream`, which may be the host, after `point`.
  void wait(c10::StreamId stream, const Clock& point);

  /// Whether the host has waited for `point`, or for a later one.
  bool done(const Clock& point) const;

  /// The kind of memory that the tensor lies in, or nothing if the checker does not watch it.
  std::optional<Memory> memory_of(const Tensor& tensor) const;

  /// Checks and records a read or a write of all bytes from the tensor's first element to its last.
  void access(const std::string& operation, c10::StreamId stream, const Tensor& tensor,
              bool writes);

  void on_map(const void* start, Memory memory) override;
  void on_unmap(const void* start) override;
  void synchronize() override;

 private:
  struct Access {
    std::string operation;
    c10::StreamId stream;
    Range bytes;
    bool writes;
    int64_t tick = 0;
  };

  struct Mapping {
    Memory memory;
    std::vector<Access> history;
  };

  Clock& clock_of(c10::StreamId stream);
  const Clock& tick(c10::StreamId stream);
  void check(Mapping& mapping, Access access);

  std::vector<Clock> clocks_ = std::vector<Clock>(2);  // By stream.
  c10::StreamId current_ = kCompute;
  std::map<const void*, Mapping> mappings_;
  bool reported_ = false;
  at::CallbackHandle callback_;
};

/// Makes LibTorch report this thread's CPU streams, events and operations to its active checker.
/// Removing the returned callback ends the reports of operations.
at::CallbackHandle install_stream_checker_hooks();

}  // namespace ebb::detail
