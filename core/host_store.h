#pragma once

#include <atomic>
#include <memory>

#include "core/device.h"

namespace ebb {

/// Host memory for offloaded state, pinned when the device is a GPU. It is taken at its exact
/// size, outside LibTorch's pinned allocator, which rounds up to a power of two.
class HostStore {
 public:
  HostStore(at::Device device, int64_t budget_bytes);

  /// A byte tensor of zeros that returns its memory when it dies. Throws if the budget would be
  /// passed.
  Tensor allocate(int64_t bytes);

  int64_t used_bytes() const { return *used_bytes_; }

 private:
  bool pinned_;
  int64_t budget_bytes_;
  std::shared_ptr<std::atomic<int64_t>> used_bytes_;
};

}  // namespace ebb
