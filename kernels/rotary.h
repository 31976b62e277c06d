#pragma once

#include "core/device.h"

namespace ebb {

/// [tokens, head_size] in fp32: each token's cosines, then its sines.
Tensor rotary_angles(const Tensor& positions, const Tensor& frequencies);

/// Rotates the first `rotated_heads` of `heads` [tokens, heads, head_size] in place, pairing each
/// column of a head's first half with its twin in the second. Direction -1 is the backward pass.
/// If `cos_sin` is narrower than a head, only that many leading columns of each head are rotated.
void rotate(const Tensor& heads, int64_t rotated_heads, const Tensor& cos_sin, int direction = 1);

}  // namespace ebb
