#pragma once

#include <c10/core/Event.h>
#include <c10/core/Stream.h>
#include <c10/core/StreamGuard.h>

#include <chrono>
#include <memory>
#include <vector>

namespace ebb {

/// A point in a stream's work. The CPU does its work as it is issued, so its events are always
/// done, as is a default-made one.
class Event {
 public:
  /// The point at which all of these have been reached.
  static Event all(const std::vector<Event>& events);

  bool done() const;

  /// Blocks the host until the point is reached.
  void wait() const;

  /// The time between two points that one device recorded. Waits for this one.
  double seconds_since(const Event& earlier) const;

 private:
  friend class Stream;

  std::vector<std::shared_ptr<c10::Event>> on_device_;
  std::chrono::steady_clock::time_point issued_;
};

/// A queue of device work.
class Stream {
 public:
  /// The stream that tensor operations go to.
  static Stream current(c10::Device device);

  /// A stream whose work may run beside that of the others, and goes first when it is ready.
  static Stream create(c10::Device device);

  /// The point after all that has been queued so far.
  Event record() const;

  /// Holds back later work until `event`, without blocking the host.
  void wait(const Event& event) const;

  /// Makes this the current stream for as long as the guard lasts.
  [[nodiscard]] c10::StreamGuard use() const { return c10::StreamGuard(stream_); }

 private:
  explicit Stream(c10::Stream stream) : stream_(stream) {}

  c10::Stream stream_;
};

}  // namespace ebb
