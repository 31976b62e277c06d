#pragma once

#include <cstdint>

/// The kernels of kernels/delta_net.h. A `void*` holds bf16.
namespace ebb::cuda::detail {

constexpr int kDeltaHeadSize = 128;  ///< The size of both the keys and the values.
constexpr int kDeltaConvolution = 4;
constexpr int kDeltaChunkTokens = 64;
/// Each token of a chunk has this many floats for each value head.
constexpr int kDeltaChunkGates = 4;

/// Up to kDeltaChunkTokens neighbouring tokens of one segment.
struct DeltaChunk {
  int32_t first_token, tokens, segment;
  int32_t tokens_before, tokens_after;  ///< The segment's other tokens.
};

/// One segment's walk through its chunks. It starts from the sum of some states, and may leave its
/// result in another.
struct DeltaScan {
  int32_t first_chunk, chunks;
  int32_t first_source, sources;
  int32_t target;  ///< It is negative if the result is not needed.
};

/// A layer's sizes, input and weights.
struct DeltaLayer {
  int key_heads, value_heads;
  float eps;
  const void *projected, *convolution, *norm;
};

/// The chunks of a packed batch, and what both passes keep of them.
struct DeltaChunks {
  int count;
  const DeltaChunk* chunks;
  const void* histories;   ///< [segments, kDeltaConvolution - 1, channels]
  const float* log_decay;  ///< These two are [tokens, value_heads].
  const float* beta;
  void* qkv;       ///< [tokens, channels], after the convolution and the L2 norm.
  float* gates;    ///< [chunks, value_heads, kDeltaChunkGates, kDeltaChunkTokens]
  void* matrices;  ///< [chunks, value_heads, 2, kDeltaChunkTokens, kDeltaChunkTokens]
};

/// What a scan reads and writes. The comments describe the forward pass, and the backward pass has
/// the gradient of each.
struct DeltaScans {
  int count;
  const DeltaScan* scans;
  float* states;  ///< [slots, value_heads, value size, key size]
  void* out;      ///< [tokens, value_heads, value size]
  void* updates;  ///< The same shape: what each token writes to the state. It may be null.
  /// [chunks, value_heads, key size * value size]: the state before each chunk, or the gradient of
  /// the state after it. It is null if `updates` is.
  void* chunk_states;
};

/// Fills `qkv`, and then `gates` and `matrices`.
void delta_convolve(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks);
void delta_chunk_matrices(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks);
void delta_scan(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                const DeltaScans& scans);
void delta_gated_norm(void* stream, const DeltaLayer& layer, int64_t tokens, const void* heads,
                      void* out);

struct DeltaGrads {
  void* projected;
  void* qkv;
  float* log_decay;
  float* beta_logits;
  float* histories;
  float* convolution;  ///< [chunks, channels, kDeltaConvolution], to be summed.
  float* norm;         ///< [norm_blocks, value size], to be summed.
  int norm_blocks;
};

void delta_gated_norm_backward(void* stream, const DeltaLayer& layer, int64_t tokens,
                               const void* heads, const void* grad_out, void* grad_heads,
                               const DeltaGrads& grads);
void delta_scan_backward(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                         const DeltaScans& scans);
void delta_chunk_grads(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                       const DeltaScans& forward, const DeltaScans& backward,
                       const DeltaGrads& grads);
void delta_convolve_backward(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                             const DeltaGrads& grads);

struct DeltaStepArgs {
  int rows;
  const void *log_decay_rate, *step_bias;
  const int64_t* slots;
  float* states;
  void* histories;
  void* out;
};
void delta_step(void* stream, const DeltaLayer& layer, const DeltaStepArgs& args);

}  // namespace ebb::cuda::detail
