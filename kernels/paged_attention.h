#pragma once

#include "kernels/attention.h"
#include "kernels/cuda/kernels.h"

namespace ebb {

using cuda::kPageTokens;

/// Rotates each row's new token by `cos_sin`, unless that is undefined, appends its key and value
/// to the cache, and attends over the row's cached tokens. `qkv` may be overwritten.
///
/// `cache` is [slots, 2 * kv_heads, head_size], keys first, unless the rule has an FP8 cache. Row
/// r's token at position p is in slot `page_table[r][p / kPageTokens] * kPageTokens + p %
/// kPageTokens`. Returns [rows, heads, head_size]. On a GPU, a row's result has the same bits
/// whatever the other rows are. Neighbouring rows that share pages, as the samples of a prompt do,
/// read them together.
Tensor attend_paged(const Tensor& qkv, const Tensor& cos_sin, const Tensor& cache,
                    const Tensor& page_table, const Tensor& positions, const AttentionRule& rule);

namespace detail {

/// The cache's slots of `positions`, which is [rows, n].
Tensor cache_slots(const Tensor& page_table, const Tensor& positions);

}  // namespace detail
}  // namespace ebb
