#pragma once

#include <chrono>

#include "parallel/group.h"
#include "parallel/placement.h"

namespace ebb {

/// Meets the job's other ranks, and returns the group of them all: NCCL on GPUs, Gloo on the CPU.
/// Meeting, and each later collective, fails if a rank keeps the others waiting past `timeout`.
Group join_world(const Placement& placement, at::Device device, std::chrono::seconds timeout);

}  // namespace ebb
