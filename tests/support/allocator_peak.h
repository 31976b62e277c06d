#pragma once

#include <c10/core/Allocator.h>
#include <c10/util/ThreadLocalDebugInfo.h>

#include <mutex>

#include "core/device.h"

namespace ebb::testing {

/// The most bytes that LibTorch's allocator for a device has handed out at once, beyond what it had
/// when this was constructed.
class AllocatorPeak {
 public:
  explicit AllocatorPeak(at::Device device)
      : counter_(std::make_shared<Counter>(device)),
        guard_(c10::DebugInfoKind::PROFILER_STATE, counter_) {}

  int64_t bytes() const { return counter_->peak; }

 private:
  struct Counter : c10::MemoryReportingInfoBase {
    explicit Counter(at::Device device) : type(device.type()) {}

    void reportMemoryUsage(void* /*address*/, int64_t change, size_t /*allocated*/,
                           size_t /*reserved*/, c10::Device device) override {
      if (device.type() != type) return;
      const std::scoped_lock lock(mutex);
      peak = std::max(peak, now += change);
    }
    bool memoryProfilingEnabled() const override { return true; }

    c10::DeviceType type;
    std::mutex mutex;
    int64_t now = 0;
    int64_t peak = 0;
  };

  std::shared_ptr<Counter> counter_;
  c10::DebugInfoGuard guard_;
};

}  // namespace ebb::testing
