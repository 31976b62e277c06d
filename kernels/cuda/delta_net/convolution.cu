// The short convolution, SiLU and the L2 norm in one pass. A warp slides one head's window along a
// chunk, so each input is read once. Backward runs a few tokens past its chunk, which gives it the
// whole gradient of its own inputs without atomics.
#include "kernels/cuda/delta_net/heads.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kWarps = 4;
constexpr int kBatch = 8;  ///< The tokens whose loads are in flight together.

/// One warp's head and chunk. A token's index counts from the chunk's start.
struct ChunkHead {
  const DeltaLayer& layer;
  const DeltaChunks& chunks;
  int64_t index;
  int head;
  DeltaChunk chunk{};

  __device__ ChunkHead(const DeltaLayer& layer, const DeltaChunks& chunks)
      : layer(layer),
        chunks(chunks),
        index(global_thread() / kWarp / convolved_heads(layer)),
        head(global_thread() / kWarp % convolved_heads(layer)) {
    if (index < chunks.count) chunk = chunks.chunks[index];
  }

  __device__ int64_t in_projected(int token) const {
    return pack_index(chunk.first_token + token, projected_width(layer), head);
  }
  __device__ int64_t in_qkv(int token) const {
    return pack_index(chunk.first_token + token, channels_of(layer), head);
  }
  __device__ int64_t in_histories(int token) const {
    return pack_index(int64_t{chunk.segment + 1} * kHistory + token, channels_of(layer), head);
  }

  __device__ Convolution start() const {
    Convolution convolution(layer, head);
#pragma unroll
    for (int token = -kHistory; token < 0; ++token) {
      convolution.push(chunk.tokens_before > 0
                           ? LaneColumns(layer.projected, in_projected(token))
                           : LaneColumns(chunks.histories, in_histories(token)));
    }
    return convolution;
  }
};

__global__ void __launch_bounds__(kWarps* kWarp)
    convolve_kernel(DeltaLayer layer, DeltaChunks chunks) {
  const ChunkHead own(layer, chunks);
  if (own.chunk.tokens == 0) return;
  Convolution convolution = own.start();
  for (int first = 0; first < own.chunk.tokens; first += kBatch) {
    LanePack inputs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int token = min(first + i, own.chunk.tokens - 1);
      inputs[i] = static_cast<const LanePack*>(layer.projected)[own.in_projected(token)];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      convolution.push(LaneColumns(inputs[i]));
      const LaneColumns output = convolution.output();
      if (first + i < own.chunk.tokens) output.store(chunks.qkv, own.in_qkv(first + i));
    }
  }
}

__global__ void __launch_bounds__(kWarps* kWarp)
    convolve_backward_kernel(DeltaLayer layer, DeltaChunks chunks, DeltaGrads grads) {
  const ChunkHead own(layer, chunks);
  const int tokens = own.chunk.tokens;
  if (tokens == 0) return;
  const int reached = tokens + min(kHistory, own.chunk.tokens_after);
  Convolution convolution = own.start();
  LaneColumns of_inputs[kDeltaConvolution + 1];  // The last one stays zero.
  Pack<float, kDeltaConvolution> of_taps[kLaneColumns] = {};
  for (int first = 0; first < tokens + kHistory; first += kBatch) {
    LanePack inputs[kBatch];
    LanePack of_outputs[kBatch];
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int token = min(first + i, reached - 1);
      inputs[i] = static_cast<const LanePack*>(layer.projected)[own.in_projected(token)];
      of_outputs[i] = static_cast<const LanePack*>(grads.qkv)[own.in_qkv(token)];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      const int token = first + i;
      convolution.push(LaneColumns(inputs[i]));
      const LaneColumns of_sum =
          convolution.sum_grad(LaneColumns(token < reached ? of_outputs[i] : LanePack{}));
#pragma unroll
      for (int tap = 0; tap < kDeltaConvolution; ++tap) {
#pragma unroll
        for (int column = 0; column < kLaneColumns; ++column) {
          of_inputs[tap].at[column] =
              of_inputs[tap + 1][column] + of_sum[column] * convolution.taps[column][tap];
          if (token < tokens) {
            of_taps[column].values[tap] += of_sum[column] * convolution.inputs[tap][column];
          }
        }
      }
      const int oldest = token - kHistory;
      if (oldest >= 0 && oldest < tokens)
        of_inputs[0].store(grads.projected, own.in_projected(oldest));
      if (oldest < 0 && own.chunk.tokens_before == 0) {
        using Floats = Pack<float, kLaneColumns>;
        reinterpret_cast<Floats*>(grads.histories)[own.in_histories(oldest)] =
            Floats::of(of_inputs[0].at);
      }
    }
  }
  auto* partials = reinterpret_cast<Pack<float, kDeltaConvolution>*>(grads.convolution) +
                   pack_index(own.index, channels_of(layer), own.head) * kLaneColumns;
#pragma unroll
  for (int column = 0; column < kLaneColumns; ++column) partials[column] = of_taps[column];
}

int64_t blocks_for(const DeltaLayer& layer, const DeltaChunks& chunks) {
  return divide_up(int64_t{chunks.count} * convolved_heads(layer), kWarps);
}

}  // namespace

void delta_convolve(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks) {
  convolve_kernel<<<blocks_for(layer, chunks), kWarps * kWarp, 0,
                    static_cast<cudaStream_t>(stream)>>>(layer, chunks);
  require_started("delta_convolve");
}

void delta_convolve_backward(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                             const DeltaGrads& grads) {
  convolve_backward_kernel<<<blocks_for(layer, chunks), kWarps * kWarp, 0,
                             static_cast<cudaStream_t>(stream)>>>(layer, chunks, grads);
  require_started("delta_convolve_backward");
}

}  // namespace ebb::cuda::detail
