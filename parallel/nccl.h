#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "parallel/placement.h"

namespace ebb {

/// Sets NCCL's variables from what the launcher says, for a program that makes its own backends.
/// Call it before the first is made. `join_world` sets them itself, from what the ranks report.
void prepare_nccl(const Placement& placement);

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    int rank, int size,
                                                    std::chrono::seconds timeout);

namespace detail {

/// The UUIDs of the visible GPUs, by index. It creates no CUDA context.
std::vector<std::string> gpu_uuids();

}  // namespace detail
}  // namespace ebb
