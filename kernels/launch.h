#pragma once

#include <initializer_list>

#include "core/device.h"
#include "kernels/cuda/kernels.h"

namespace ebb {

/// A launch on the current stream for tensors that share the first one's dtype. Throws unless all
/// that are defined do, and are contiguous.
cuda::Launch launch_for(const char* operation, std::initializer_list<Tensor> tensors);

/// Null for an undefined tensor.
inline const void* address_of(const Tensor& tensor) {
  return tensor.defined() ? tensor.const_data_ptr() : nullptr;
}

/// Whether a kernel should run: grids cannot be empty, and the references handle that case.
inline bool runs_on_gpu(const Tensor& tensor) { return tensor.is_cuda() && tensor.numel() > 0; }

}  // namespace ebb
