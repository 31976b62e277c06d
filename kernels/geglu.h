// Gemma's gated activation, gelu(gate) * up with the tanh form of GELU.
#pragma once

#include "core/device.h"

namespace ebb::detail {

/// Each row of `gate_up` holds the gates, and then the values that they multiply.
Tensor geglu(const Tensor& gate_up);

/// The gradient of `gate_up`.
Tensor geglu_backward(const Tensor& grad, const Tensor& gate_up);

}  // namespace ebb::detail
