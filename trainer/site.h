#pragma once

#include "core/device.h"
#include "parallel/group.h"

namespace ebb {

/// Where and how this rank computes.
struct Site {
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kFloat;
  Group world;
  int local_ranks = 1;  ///< Those that share this machine's memory.
  int ranks_on_device = 1;

  at::TensorOptions options() const { return at::device(device).dtype(dtype); }
};

}  // namespace ebb
