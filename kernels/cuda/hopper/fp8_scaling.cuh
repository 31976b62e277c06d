#pragma once

#include "kernels/cuda/hopper/wgmma.cuh"
#include "kernels/cuda/matmul.h"

/// What turns the sums of a matmul's FP8 term into its values. The terms in bf16 are added after
/// that. The scales are powers of two, so applying them rounds nothing.
namespace ebb::cuda::detail {

struct Fp8Scaling {
  explicit Fp8Scaling(const Matmul& matmul)
      : x_scales(matmul.x_scales),
        weight_scales(matmul.weight_scales),
        bias(static_cast<const Bf16*>(matmul.bias)),
        last_row(matmul.rows() - 1),
        last_output(matmul.terms[0].weight.rows - 1) {}

  const float* x_scales;
  const float* weight_scales;
  const Bf16* bias;
  int last_row, last_output;
};

/// The scales of a tile of N columns. They are loaded before the matmuls, and to spare registers
/// the lanes of a warp hold different columns' scales.
template <int N, int kParts>
class TileScales {
 public:
  /// `row` is the thread's first. The tile's two halves start at these outputs of the weights.
  __device__ TileScales(const Fp8Scaling& all, int row, int first_half, int second_half)
      : all_(all), first_half_(first_half), second_half_(second_half) {
#pragma unroll
    for (int i = 0; i < kEach; ++i) {
      of_columns_[i] = all.weight_scales[output_of(i * kWarp + threadIdx.x % kWarp)];
    }
#pragma unroll
    for (int i = 0; i < 2 * kParts; ++i) {
      of_rows_[i] = all.x_scales[min(row + i / 2 * kMmaRows + i % 2 * 8, all.last_row)];
    }
  }

  /// A whole warp must call this, once the matmuls on the sums have ended.
  __device__ void apply(Sums<N> (&sums)[kParts], bool adds_bias) const {
    for_each_column([&](int i) {
      const int offset = Sums<N>::offset_of(i);
      const float scale =
          __shfl_sync(kWholeWarp, of_columns_[offset / kWarp], Sums<N>::column_of(i) % kWarp);
#pragma unroll
      for (int j = 0; j < 2 * kParts; ++j) {
        float& sum = sums[j / 2][i + j % 2 * 2];
        sum = __fmul_rn(sum, scale * of_rows_[j]);
      }
    });
    if (!adds_bias || all_.bias == nullptr) return;
    for_each_column([&](int i) {
      const float bias = all_.bias[output_of(Sums<N>::column_of(i))];
#pragma unroll
      for (int j = 0; j < 2 * kParts; ++j) sums[j / 2][i + j % 2 * 2] += bias;
    });
  }

 private:
  static constexpr int kEach = (N + kWarp - 1) / kWarp;

  /// Calls `visit` with the index of each of the sums in the thread's first row.
  template <typename Visit>
  __device__ static void for_each_column(Visit visit) {
#pragma unroll
    for (int i = 0; i < N / 4; ++i) visit(i / 2 * 4 + i % 2);
  }

  __device__ int output_of(int column) const {
    return min(column < N / 2 ? first_half_ + column : second_half_ + column - N / 2,
               all_.last_output);
  }

  const Fp8Scaling& all_;
  int first_half_, second_half_;
  float of_columns_[kEach];
  float of_rows_[2 * kParts];
};

}  // namespace ebb::cuda::detail
