#pragma once

#include "kernels/norm.h"

namespace ebb::detail {

/// x + residual in fp32, as `add_norm` computes it. That takes two thirds of the memory of the
/// three 16-bit tensors, all of which must be defined.
Tensor exact_sum(const Tensor& x, const Residual& residual);

/// Three tensors in `dtype`, from which `add_norm` gets exactly that sum again.
std::pair<Tensor, Residual> split_exact_sum(const Tensor& sum, at::ScalarType dtype);

}  // namespace ebb::detail
