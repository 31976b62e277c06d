#pragma once

namespace ebb::detail {

/// Receives the calls that are ordered against streams on a GPU but bypass LibTorch. Tests install
/// one to check stream order on the CPU: see tests/support/stream_checker.h.
class StreamObserver {
 public:
  enum class Memory { kRegion, kHostStore };

  virtual ~StreamObserver() = default;

  virtual void on_map(const void* start, Memory memory) = 0;

  /// The host is about to unmap the memory that `on_map` announced at this address.
  virtual void on_unmap(const void* start) = 0;

  /// Stands for `cudaDeviceSynchronize`: the host waits for all streams.
  virtual void synchronize() = 0;
};

/// This thread's observer. It is null outside tests.
inline constinit thread_local StreamObserver* stream_observer = nullptr;

}  // namespace ebb::detail
