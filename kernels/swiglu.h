#pragma once

#include "core/device.h"

namespace ebb {

/// silu(gate) * up, where `gate_up` is [tokens, 2 * width].
Tensor swiglu(const Tensor& gate_up);

/// The gradient of `gate_up`.
Tensor swiglu_backward(const Tensor& grad, const Tensor& gate_up);

}  // namespace ebb
