#include "kernels/fp8_cache.h"

#include "kernels/cuda/fp8.h"
#include "kernels/fp8.h"

namespace ebb::detail {

Tensor to_cache(const Tensor& keys_and_values, const AttentionRule& rule) {
  if (!rule.fp8_cache) return keys_and_values;
  const Fp8Rows heads = quantize_rows(keys_and_values);
  const Tensor rows = at::cat({heads.codes.flatten(1), heads.scales.view(at::kByte)}, 1);
  const int64_t bytes = cuda::detail::fp8_cache_token_bytes(rule.kv_heads, keys_and_values.size(2));
  return at::constant_pad_nd(rows, {0, bytes - rows.size(1)});
}

Tensor from_cache(const Tensor& rows, const Tensor& qkv, const AttentionRule& rule) {
  if (!rule.fp8_cache) return rows;
  const int64_t heads = 2 * rule.kv_heads;
  const int64_t codes = heads * qkv.size(2);
  const Tensor scales = rows.narrow(1, codes, heads * dtype_bytes(at::kFloat))
                            .clone(at::MemoryFormat::Contiguous)
                            .view(at::kFloat);
  return Fp8Rows{rows.narrow(1, 0, codes).unflatten(1, {heads, -1}), scales}.dequantized(
      qkv.scalar_type());
}

void round_as_cached(const Tensor& qkv, const AttentionRule& rule) {
  if (!rule.fp8_cache) return;
  const Tensor own = rule.keys_and_values(qkv);
  own.copy_(quantize_rows(own).dequantized(qkv.scalar_type()));
}

}  // namespace ebb::detail
