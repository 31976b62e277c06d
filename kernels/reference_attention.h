// Attention in plain fp32, for the CPU and for what the GPU's kernels do not take. It computes one
// segment at a time, so it holds only one copy of a shared prompt's keys and values.
#pragma once

#include <functional>

#include "kernels/attention.h"

namespace ebb::detail {

/// `context` gives a segment's keys and values, as [rows, 2 * kv_heads, head_size].
Attended attend_by_reference(const Tensor& qkv, const Segments& queries,
                             const std::function<Tensor(size_t)>& context,
                             const AttentionRule& rule);

/// Each segment attends to its prefix and to itself.
Attended attend_by_reference(const Tensor& qkv, const Boundaries& boundaries,
                             const AttentionRule& rule);

/// The gradient of `qkv`.
Tensor attend_by_reference_backward(const Tensor& grad, const Tensor& qkv,
                                    const Boundaries& boundaries, const AttentionRule& rule);

}  // namespace ebb::detail
