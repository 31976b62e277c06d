#pragma once

#include "kernels/attention.h"

namespace ebb::detail {

/// Whether `attend_packed` and its backward pass use the two functions below.
bool suits_hopper_attention(const Tensor& qkv);

Attended attend_on_hopper(const Tensor& qkv, const Boundaries& boundaries,
                          const AttentionRule& rule);

Tensor attend_on_hopper_backward(const Tensor& grad, const Tensor& qkv, const Attended& attended,
                                 const Boundaries& boundaries, const AttentionRule& rule);

}  // namespace ebb::detail
