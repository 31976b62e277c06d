#pragma once

#include "kernels/cuda/kernels.h"

/// The kernels of kernels/geglu.h.
namespace ebb::cuda::detail {

void geglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out);
void geglu_backward(Launch launch, int64_t rows, int width, const void* grad, const void* gate_up,
                    void* grad_gate_up);

}  // namespace ebb::cuda::detail
