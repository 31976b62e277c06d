#pragma once

#include <cstdint>

#include "core/random.h"

/// The GPU kernels, on raw pointers. Each op's own header says what it computes. A `void*` holds
/// elements of the launch's dtype, and arrays are contiguous unless a stride is given.
namespace ebb::cuda {

enum class Dtype { kFloat32, kBFloat16, kFloat16 };

struct Launch {
  Dtype dtype;
  void* stream;
};

struct AdamWArgs {
  float* main;
  float* exp_avg;
  float* exp_avg_sq;
  const void* grad;
  bool grad_is_fp32;
  void* weight;  ///< Null if `main` is the weight.
  int64_t count;
  float grad_scale, decay, mean_rate, square_rate, step_size, inverse_sqrt_correction, eps;
};
void adamw(Launch launch, const AdamWArgs& args);

struct NormShape {
  int64_t rows;
  int width;
  bool centered;
  float eps;
  float weight_offset = 0;  ///< It is added to every weight.
};
struct AddNormArgs {
  const void *x, *residual, *remainder, *weight, *bias;
  void *normed, *sum, *sum_remainder;
  /// Unless these are null, they get `normed` in FP8, as from `quantize_rows`.
  uint8_t* codes = nullptr;
  float* scales = nullptr;
};
void add_norm(Launch launch, NormShape shape, const AddNormArgs& args);
/// `partials` is [blocks, centered ? 2 : 1, width]: each block's weight and bias gradients.
void add_norm_backward(Launch launch, NormShape shape, const void* grad_normed,
                       const void* grad_sum, const void* sum, const void* weight, void* grad_input,
                       float* partials, int blocks);

struct HeadNormArgs {
  int64_t tokens;
  int heads, kv_heads, head_size;
  float eps;
  const void *qkv, *query_weight, *key_weight;
  float weight_offset = 0;  ///< It is added to every weight.
};
void normalize_heads(Launch launch, const HeadNormArgs& args, void* out);
/// `partials` is [blocks, 2, head_size].
void normalize_heads_backward(Launch launch, const HeadNormArgs& args, const void* grad,
                              void* grad_qkv, float* partials, int blocks);

struct JoinGradsArgs {
  int64_t tokens;
  int query_width, kv_width;
  const void *queries, *keys, *values;
  const int64_t *copies, *copy_offsets;
  void* out;
};
void join_grads(Launch launch, const JoinGradsArgs& args);

struct RotaryShape {
  int64_t tokens;
  int heads, rotated_heads, head_size;
  int unrotated_columns = 0;  ///< They are the last ones of each head.
};
void rotate(Launch launch, RotaryShape shape, void* heads, const float* cos_sin, float direction);

void swiglu(Launch launch, int64_t rows, int width, const void* gate_up, void* out);
void swiglu_backward(Launch launch, int64_t rows, int width, const void* grad, const void* gate_up,
                     void* grad_gate_up);

struct LogitShape {
  int64_t rows;
  int width;
  int vocab_size;
  float inverse_temperature;
};
void score_tokens(Launch launch, LogitShape shape, const void* logits, const int64_t* targets,
                  float* logprob, float* entropy, float* log_sum);
void score_tokens_backward(Launch launch, LogitShape shape, void* logits, const int64_t* targets,
                           const float* entropy, const float* log_sum, const float* grad_logprob,
                           const float* grad_entropy);

/// The tokens that race as one, before they race each other.
constexpr int kTileSize = 32;
[[deprecated("use kTileSize")]] constexpr int kHeatSize = kTileSize;

struct SampleArgs {
  bool greedy;
  int top_k;
  float top_p;
  int first_token;
  const void* logits;
  const int64_t* keys;
  const int64_t* positions;
  int64_t* tokens;
  float* logprobs;
  float* leads;
};
void sample(Launch launch, LogitShape shape, const SampleArgs& args);

constexpr int kPageTokens = 16;

struct PagedAttentionArgs {
  int rows, heads, kv_heads, head_size, window;
  const void* qkv;
  const float* cos_sin;
  void* cache;
  const int64_t* page_table;
  int64_t table_stride;
  const int64_t* positions;
  void* out;
  /// Room for the partial results of `max_splits` splits of each row; attention_splits.h gives both
  /// sizes. Without a workspace no row is split, and long rows are slow.
  float* workspace = nullptr;
  int max_splits = 1;
  const float* sinks = nullptr;
  bool fp8_cache = false;  ///< It needs the fused kernel, in bf16.
};
/// Whether `paged_attention` also rotates, and appends to the cache. Otherwise its caller has to.
constexpr bool paged_attention_is_fused(Dtype dtype, int64_t head_size) {
  return dtype != Dtype::kFloat32 && head_size % 32 == 0 && head_size >= 64 && head_size <= 256;
}
void paged_attention(Launch launch, const PagedAttentionArgs& args);

void fill_normal(Launch launch, void* out, int64_t count, RandomKey key, float deviation);

}  // namespace ebb::cuda
