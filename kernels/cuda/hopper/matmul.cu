// The persistent matmul with plain results: in bf16, or added to gradients in fp32.
#include "kernels/cuda/hopper/persistent_matmul.cuh"

namespace ebb::cuda::detail {
namespace {

struct Store : PlainEpilogue {
  __device__ void start(TileSums& sums, const MatmulTile& tile) const {
    const int first = tile.column + sums.column_of(0);
    const int left = bias != nullptr ? outputs - first : 0;
    const int own = tile.group * outputs + first;
#pragma unroll
    for (int i = 0; i < sums.kCount; i += 4) {
      using Pair = Pack<Bf16, 2>;
      const Pair pair = sums.offset_of(i) < left
                            ? *reinterpret_cast<const Pair*>(bias + own + sums.offset_of(i))
                            : Pair{};
      for (int j = 0; j < 4; ++j) sums[i + j] = pair[j % 2];
    }
  }

  __device__ void store(const RoundedTile& rounded, int row, const MatmulTile& tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      rounded.store(half, out + int64_t{row} * outputs + tile.column,
                    row < tile.end_row ? outputs - tile.column : 0);
    }
  }

  Bf16* out;
  const Bf16* bias;
  int outputs;
};

/// A launch adds to each element once, so the order of the additions is fixed. They happen in the
/// L2 cache, and no thread waits for the old values.
struct Accumulate : PlainEpilogue {
  __device__ RoundedTile reduce(const TileSums& sums, int row, const MatmulTile& tile) const {
    // Two lanes trade values, so that each has four neighbouring columns of sixteen.
    const bool odd = threadIdx.x % 2 != 0;
    const int column = tile.column + (odd ? 8 : 0) + threadIdx.x % 4 / 2 * 4;
    float* first = total + (int64_t{tile.group} * tile.end_row + row) * inputs + column;
#pragma unroll
    for (int i = 0; i < sums.kCount; i += i % 4 == 0 ? 2 : 6) {
      const float x = __shfl_xor_sync(kWholeWarp, odd ? sums[i] : sums[i + 4], 1);
      const float y = __shfl_xor_sync(kWholeWarp, odd ? sums[i + 1] : sums[i + 5], 1);
      const float4 four =
          odd ? float4{x, y, sums[i + 4], sums[i + 5]} : float4{sums[i], sums[i + 1], x, y};
      const int below = 8 * sums.half_of(i);
      if (row + below < tile.end_row && sums.offset_of(i) < inputs - column) {
        atomicAdd(reinterpret_cast<float4*>(first + below * inputs + sums.offset_of(i)), four);
      }
    }
    return {};
  }

  float* total;
  int inputs;
};

}  // namespace

void matmul(void* stream, const Matmul& matmul, void* out) {
  const Store store{{},
                    static_cast<Bf16*>(out),
                    static_cast<const Bf16*>(matmul.bias),
                    static_cast<int>(matmul.outputs())};
  matmul.transposed ? start_matmul_with<true>(stream, "matmul", matmul, store)
                    : start_matmul_with<false>(stream, "matmul", matmul, store);
}

void accumulate_fp8(void* stream, const Matmul& matmul, float* total) {
  start_persistent(stream, "accumulate_fp8", Fp8Tiles<DenseTiles<false>>(matmul, /*gated=*/false),
                   Accumulate{{}, total, static_cast<int>(matmul.outputs())});
}

void accumulate_grouped(void* stream, Matrix grad, Matrix x, int groups, const int32_t* group_ends,
                        float* total) {
  const GroupedGradTiles tiles{map_of(grad, kMatmulBlockDepth),
                               map_of(x, kMatmulBlockDepth),
                               static_cast<int>(grad.columns),
                               static_cast<int>(divide_up(grad.columns, GroupedGradTiles::kRows)),
                               static_cast<int>(divide_up(x.columns, kTileColumns)),
                               groups,
                               group_ends};
  start_persistent(stream, "accumulate_grouped", tiles,
                   Accumulate{{}, total, static_cast<int>(x.columns)});
}

}  // namespace ebb::cuda::detail
