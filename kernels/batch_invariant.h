// Operations that give a row the same bits whatever the other rows are. LibTorch's do not: it
// chooses the order of a sum by the whole shape, and on the CPU it computes the last elements of a
// loop with other code than the rest.
#pragma once

#include <functional>

#include "core/device.h"

namespace ebb::detail {

/// x @ weight.T in fp32, on the CPU.
Tensor invariant_linear(const Tensor& x, const Tensor& weight);

/// The sum of each row, as [rows, 1]. It is differentiable.
Tensor row_sums(const Tensor& rows, bool batch_invariant);

/// Applies an element-wise function, such as an activation. It is differentiable if that is.
Tensor map_rows(const Tensor& rows, bool batch_invariant,
                const std::function<Tensor(const Tensor&)>& function);

}  // namespace ebb::detail
