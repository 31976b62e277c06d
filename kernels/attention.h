#pragma once

#include <vector>

#include "kernels/boundaries.h"

namespace ebb {

/// One layer's attention. Its input, `qkv`, is [tokens, heads + 2 * kv_heads, head_size].
struct AttentionRule {
  int64_t heads = 0;
  int64_t kv_heads = 0;
  bool causal = true;
  int64_t window = 0;  ///< A token sees this many tokens, itself included. 0 is no limit.
  /// If it is defined, each head has this further logit in its softmax, which has no value. It is
  /// [heads] in fp32.
  Tensor sinks;
  Tensor sink_grads;  ///< If it is defined, the backward pass writes the sinks' gradient here.
  /// A token's output has the same bits in `attend_packed` as in `attend_paged`, in any batch.
  bool batch_invariant = false;
  bool fp8_cache = false;  ///< The cache has the format of kernels/fp8_cache.h.

  Tensor queries(const Tensor& qkv) const { return qkv.slice(1, 0, heads); }
  Tensor keys(const Tensor& qkv) const { return qkv.slice(1, heads, heads + kv_heads); }
  Tensor values(const Tensor& qkv) const { return qkv.slice(1, heads + kv_heads); }
  Tensor keys_and_values(const Tensor& qkv) const { return qkv.slice(1, heads); }
};

struct Attended {
  Tensor out;                 ///< [tokens, heads, head_size]
  std::vector<Tensor> saved;  ///< What the backward pass needs.
};

/// Attention within each packed sequence. On Hopper, bf16 heads of 64 or 128 use Ebb's own kernels.
/// Other 16-bit tensors on a GPU use LibTorch's flash attention.
Attended attend_packed(const Tensor& qkv, const Boundaries& boundaries, const AttentionRule& rule);

/// Attention of each segment of `queries` to the same segment of `keys`, whose rows are those of
/// `keys_and_values`, [rows, 2 * kv_heads, head_size]. A segment's queries belong to its last keys.
Attended attend_segments(const Tensor& qkv, const Segments& queries, const Tensor& keys_and_values,
                         const Segments& keys, const AttentionRule& rule);

/// The gradient of `qkv` in `attend_packed`.
Tensor attend_packed_backward(const Tensor& grad, const Tensor& qkv, const Attended& attended,
                              const Boundaries& boundaries, const AttentionRule& rule);

}  // namespace ebb
