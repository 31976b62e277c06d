// Keys and values in FP8. Each head of each token has a scale of its own, so a cached token never
// changes, and a pass without a cache can round its keys and values to the same bits.
#pragma once

#include "kernels/attention.h"

namespace ebb::detail {

/// Turns [tokens, 2 * kv_heads, head_size] into the rows of the rule's cache. In FP8 those are
/// `fp8_cache_token_bytes` bytes each.
Tensor to_cache(const Tensor& keys_and_values, const AttentionRule& rule);

/// The reverse, for the heads of `qkv`.
Tensor from_cache(const Tensor& rows, const Tensor& qkv, const AttentionRule& rule);

/// Rounds the keys and values of `qkv` in place to what the rule's cache would hold.
void round_as_cached(const Tensor& qkv, const AttentionRule& rule);

}  // namespace ebb::detail
