#pragma once

#include "core/device.h"
#include "parallel/group.h"

namespace ebb {

/// The device and the dtype that this rank computes with, and the ranks that it works with.
struct DeviceContext {
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  Group world;
  int local_ranks = 1;  ///< The ranks on this machine, which share its host memory.
  int ranks_on_device = 1;

  at::TensorOptions options() const { return at::device(device).dtype(dtype); }
};

}  // namespace ebb
