// The gated activation of gpt-oss: gate * sigmoid(1.702 * gate) * (up + 1), after the gate has been
// clamped to at most 7, and `up` to between -7 and 7.
#pragma once

#include "core/device.h"

namespace ebb::detail {

/// Each row of `gate_up` holds the gates, and then the values that they multiply.
Tensor clamped_swiglu(const Tensor& gate_up);

/// The gradient of `gate_up`.
Tensor clamped_swiglu_backward(const Tensor& grad, const Tensor& gate_up);

}  // namespace ebb::detail
