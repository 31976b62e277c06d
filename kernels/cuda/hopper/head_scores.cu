// The language head, whose logits stay in the matmul's fp32 registers. The epilogue reduces each
// tile of a row to its highest logit and two sums, and a second kernel merges the tiles.
//
// For a backward pass it also stores each token's probability over that of the target, in bf16. Up
// to a factor for each row, and but for the target's entry, that is already the gradient of the
// logits.
#include <cfloat>

#include "kernels/cuda/hopper/head.cuh"

namespace ebb::cuda::detail {
namespace {

/// A stored value is at most 2 to this power. Where a token is even likelier than that beside the
/// target, its tile is stored at a higher level.
constexpr float kMostOverLevel = 40;

/// With z as the logits over the temperature, in base 2, and t = z - peak.
struct alignas(16) TileSoftmax {
  float peak;
  float mass;      ///< The sum of 2^t.
  float weighted;  ///< The sum of t * 2^t.
  float target;    ///< The target's t, or 0 if it is in another tile.
};

__host__ __device__ int tiles_of(const HeadArgs& args) {
  return (args.vocab_size + kTileColumns - 1) / kTileColumns;
}

__device__ TileSoftmax* tile_softmaxes(const HeadArgs& args, int64_t row) {
  return reinterpret_cast<TileSoftmax*>(args.tiles) + row * tiles_of(args);
}

__device__ float base_two_scale(const HeadArgs& args) { return args.inverse_temperature / kLn2; }

/// A stored value is 2^(z - level). `highest` bounds the z of the values.
__device__ float level_of(const HeadArgs& args, int64_t row, float highest) {
  return fmaxf(args.target_logits[row], highest - kMostOverLevel);
}

/// A warp takes one row.
__global__ void target_logits_kernel(HeadArgs args, Matrix hidden, Matrix head) {
  const int64_t row = global_thread() / kWarp;
  if (row >= args.rows) return;
  const float logit = logit_of(hidden, row, head, args.targets[row]);
  if (threadIdx.x % kWarp == 0) args.target_logits[row] = logit * args.inverse_temperature / kLn2;
}

template <bool kStoresLogits>
struct ReduceLogits : PlainEpilogue {
  __device__ RoundedTile reduce(TileSums& sums, int row, const MatmulTile& tile) const {
    if constexpr (kStoresLogits) store_logits(sums, row, tile);
    hide_columns_from(args.vocab_size - tile.column, sums);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const int own_row = row + 8 * half;
      const TileSoftmax result = reduce_row(sums, half, min(own_row, tile.end_row - 1), tile);
      if (threadIdx.x % 4 == 0 && own_row < tile.end_row) {
        tile_softmaxes(args, own_row)[tile.column / kTileColumns] = result;
      }
    }
    RoundedTile rounded;
    rounded.set(sums);
    return rounded;
  }

  __device__ void store(const RoundedTile& rounded, int row, const MatmulTile& tile) const {
    if (args.shares == nullptr) return;
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      rounded.store(half, static_cast<Bf16*>(args.shares) + int64_t{row} * args.width + tile.column,
                    row < tile.end_row ? args.width - tile.column : 0);
    }
  }

  __device__ void store_logits(const TileSums& sums, int row, const MatmulTile& tile) const {
    const int first = tile.column + sums.column_of(0);
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      float* own = args.logits + int64_t{row} * args.width + first;
      const int left = row < tile.end_row ? args.width - first : 0;
#pragma unroll
      for (int i = 2 * half; i < sums.kCount; i += 4) {
        if (sums.offset_of(i) >= left) continue;
        *reinterpret_cast<float2*>(own + sums.offset_of(i)) = {sums[i], sums[i + 1]};
      }
    }
  }

  /// Replaces the row's logits with the values to store.
  __device__ TileSoftmax reduce_row(TileSums& sums, int half, int row,
                                    const MatmulTile& tile) const {
    const auto for_each = [&](auto visit) {
#pragma unroll
      for (int i = 0; i < sums.kCount; ++i) {
        if (sums.half_of(i) == half) visit(i);
      }
    };
    const float scale = base_two_scale(args);
    TileSoftmax result{__fmul_rn(highest_in_row(sums, half), scale)};
    for_each([&](int i) { sums[i] = fmaf(sums[i], scale, -result.peak); });
    const int target = kStoresLogits ? -1 : static_cast<int>(args.targets[row]) - tile.column;
    if (target >= 0 && target < kTileColumns) {
      const int offset = target - sums.column_of(0);
      for_each(
          [&](int i) { result.target = sums.offset_of(i) == offset ? sums[i] : result.target; });
    }
    const float to_level =
        args.shares != nullptr ? power_of_two(result.peak - level_of(args, row, result.peak)) : 0;
    for_each([&](int i) {
      const float share = power_of_two(sums[i]);
      result.mass += share;
      result.weighted += share * sums[i];
      sums[i] = share * to_level;
    });
    return {result.peak, row_reduce(result.mass, Sum{}), row_reduce(result.weighted, Sum{}),
            row_reduce(result.target, Sum{})};
  }

  HeadArgs args;
};

/// A block merges the tiles of one row.
__global__ void merge_tiles_kernel(HeadArgs args, float* logprob, float* entropy, float* log_sum) {
  const TileSoftmax* tiles = tile_softmaxes(args, blockIdx.x);
  float peak = kNoLogit;
  for (int i = threadIdx.x; i < tiles_of(args); i += blockDim.x) peak = fmaxf(peak, tiles[i].peak);
  peak = block_reduce(peak, Max{});
  float mass = 0;
  float weighted = 0;
  for (int i = threadIdx.x; i < tiles_of(args); i += blockDim.x) {
    const TileSoftmax tile = tiles[i];
    const float shift = tile.peak - peak;
    mass += power_of_two(shift) * tile.mass;
    weighted += power_of_two(shift) * (tile.weighted + shift * tile.mass);
  }
  mass = block_reduce(mass, Sum{});
  weighted = block_reduce(weighted, Sum{});
  if (threadIdx.x != 0) return;
  const int64_t target = args.targets[blockIdx.x];
  TileSoftmax own = tiles[target / kTileColumns];
  if (args.logits != nullptr) {
    own.target = fmaf(args.logits[blockIdx.x * int64_t{args.width} + target], base_two_scale(args),
                      -own.peak);
  }
  logprob[blockIdx.x] = (own.peak - peak + own.target) * kLn2 - logf(mass);
  entropy[blockIdx.x] = logf(mass) - weighted / mass * kLn2;
  log_sum[blockIdx.x] = peak * kLn2 + logf(mass);
}

/// Replaces each stored value of a block's row with `value_of(token, z)`, or with 0 where there is
/// no token.
template <typename ValueOf>
__device__ void rewrite_row(const HeadArgs& args, ValueOf value_of) {
  using Eight = Pack<Bf16, 8>;
  Eight* row = static_cast<Eight*>(args.shares) + blockIdx.x * int64_t{args.width / 8};
  const TileSoftmax* tiles = tile_softmaxes(args, blockIdx.x);
  for (int index = threadIdx.x; 8 * index < args.vocab_size; index += blockDim.x) {
    const Eight stored = row[index];
    const float level = level_of(args, blockIdx.x, tiles[8 * index / kTileColumns].peak);
    float values[8];
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const float z = level + __log2f(fmaxf(stored[i], FLT_MIN));
      values[i] = 8 * index + i < args.vocab_size ? value_of(8 * index + i, z) : 0;
    }
    row[index] = Eight::of(values);
  }
}

/// A block takes one row.
__global__ void head_backward_kernel(HeadArgs args, HeadGradArgs grads) {
  const int64_t row = blockIdx.x;
  Bf16* stored = static_cast<Bf16*>(args.shares) + row * args.width;
  for (int token = tiles_of(args) * kTileColumns + threadIdx.x; token < args.width;
       token += blockDim.x) {
    stored[token] = 0;
  }
  const int64_t target = args.targets[row];
  const float log_sum = grads.log_sum[row];
  const float from_logprob = grads.grad_logprob[row] * args.inverse_temperature;
  if (grads.grad_entropy != nullptr) {
    const LogitGrad grad_of{static_cast<int>(target), grads.entropy[row], from_logprob,
                            grads.grad_entropy[row] * args.inverse_temperature};
    return rewrite_row(args, [&](int token, float z) {
      return grad_of(token, token == target ? grads.logprob[row] : z * kLn2 - log_sum);
    });
  }
  const float level = level_of(args, row, log_sum / kLn2);
  if (level > args.target_logits[row]) {  // Only such a row can have tiles at other levels.
    rewrite_row(args, [&](int /*token*/, float z) { return power_of_two(z - level); });
    __syncthreads();
  }
  if (threadIdx.x != 0) return;
  const float mass = exp2f(log_sum / kLn2 - level);
  grads.row_factors[row] = -from_logprob / mass;
  if (target >= 0 && target < args.vocab_size) stored[target] = mass * expm1f(grads.logprob[row]);
}

}  // namespace

void reduce_head_tiles(void* stream, const Matmul& matmul, const HeadArgs& args) {
  if (args.shares != nullptr) {
    constexpr int kThreads = 256;
    target_logits_kernel<<<divide_up(args.rows * kWarp, kThreads), kThreads, 0,
                           static_cast<cudaStream_t>(stream)>>>(args, matmul.terms[0].x,
                                                                matmul.terms[0].weight);
  }
  const DenseTiles<false> tiles(matmul, /*gated=*/false);
  args.logits != nullptr
      ? start_persistent(stream, "reduce_head_tiles", tiles, ReduceLogits<true>{{}, args})
      : start_persistent(stream, "reduce_head_tiles", tiles, ReduceLogits<false>{{}, args});
}

void merge_head_tiles(void* stream, const HeadArgs& args, float* logprob, float* entropy,
                      float* log_sum) {
  merge_tiles_kernel<<<args.rows, 128, 0, static_cast<cudaStream_t>(stream)>>>(args, logprob,
                                                                               entropy, log_sum);
  require_started("merge_head_tiles");
}

void score_head_backward(void* stream, const HeadArgs& args, const HeadGradArgs& grads) {
  head_backward_kernel<<<args.rows, 512, 0, static_cast<cudaStream_t>(stream)>>>(args, grads);
  require_started("score_head_backward");
}

}  // namespace ebb::cuda::detail
