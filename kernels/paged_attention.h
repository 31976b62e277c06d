#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/kernels.h"

namespace ebb {

using cuda::kPageTokens;

/// Attention of one token per row over the tokens cached for that row, its own included.
///
/// `cache` is [slots, 2 * kv_heads, head_size], keys first. Row r's token at position p is in slot
/// `page_table[r][p / kPageTokens] * kPageTokens + p % kPageTokens`. Returns [rows, heads,
/// head_size].
Tensor attend_paged(const Tensor& qkv, const Tensor& cache, const Tensor& page_table,
                    const Tensor& positions, const AttentionRule& rule);

/// The slots of `positions` [rows, n].
Tensor cache_slots(const Tensor& page_table, const Tensor& positions);

}  // namespace ebb
