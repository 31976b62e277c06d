#pragma once

#include <map>

#include "kernels/attention.h"
#include "kernels/cuda/invariant_attention.h"

namespace ebb::detail {

/// Causal attention for many queries, each of which gets the bits that `attend_paged` gives it
/// under a batch-invariant rule. One object serves all the layers of a pass.
class InvariantAttention {
 public:
  using QueryRun = cuda::detail::QueryRun;

  struct Output {
    Tensor out;
    Tensor log_sums;  ///< [heads, tokens], in base 2. They include the sinks.
  };

  explicit InvariantAttention(std::vector<QueryRun> runs) : runs_(std::move(runs)) {}

  /// For packed sequences, whose keys and values are those of their own `qkv`.
  explicit InvariantAttention(const Boundaries& boundaries);

  /// The runs' origins count in the rows of `keys_and_values`, [rows, 2 * kv_heads, head_size].
  Output attend(const Tensor& qkv, const Tensor& keys_and_values, const AttentionRule& rule) const;

  /// The reference for one token's queries, [heads, head_size], and all that they see.
  static Output attend_one(const Tensor& queries, const Tensor& keys_and_values,
                           const AttentionRule& rule);

 private:
  void attend_each(const Tensor& qkv, const Tensor& keys_and_values, const AttentionRule& rule,
                   const Output& output) const;
  const Tensor& blocks_for(const Tensor& qkv, const AttentionRule& rule) const;

  std::vector<QueryRun> runs_;
  /// The kernel's lists of work, by the query heads of a KV head and by the head size.
  mutable std::map<std::pair<int64_t, int64_t>, Tensor> blocks_;
};

}  // namespace ebb::detail
