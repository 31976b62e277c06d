// SwiGLU in the epilogues of the matmuls around it. The matmul's result is rounded to bf16 first,
// as it is when it goes through memory, so that a backward pass which recomputes it gets the same
// bits.
#include "kernels/cuda/hopper/persistent_matmul.cuh"
#include "kernels/cuda/swiglu.cuh"

namespace ebb::cuda::detail {
namespace {

using Eight = Pack<Bf16, 8>;

__device__ Eight eight_of(const RoundedTile& rounded, int half, int part) {
  const uint4 bits = rounded.eight_columns(half, part);
  return *reinterpret_cast<const Eight*>(&bits);
}

/// The compiler may not put this load off.
__device__ Eight load_now(const Eight* source) {
  uint4 bits;
  asm volatile("ld.global.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(bits.x), "=r"(bits.y), "=r"(bits.z), "=r"(bits.w)
               : "l"(source));
  return *reinterpret_cast<const Eight*>(&bits);
}

/// A store without a branch, so that the work on several packs can be interleaved.
__device__ void store_if(bool wanted, Eight* target, Eight values) {
  const uint4 bits = *reinterpret_cast<const uint4*>(&values);
  asm volatile(
      "{\n.reg .pred wanted;\nsetp.ne.b32 wanted, %0, 0;\n"
      "@wanted st.global.v4.u32 [%1], {%2, %3, %4, %5};\n}"
      :
      : "r"(int{wanted}), "l"(target), "r"(bits.x), "r"(bits.y), "r"(bits.z), "r"(bits.w));
}

/// The first of the eight columns of `part` that this thread has after `eight_of`.
__device__ int column_of(const MatmulTile& tile, int part) {
  return tile.column + 32 * part + threadIdx.x % 4 * 8;
}

struct SwiGlu : PlainEpilogue {
  static constexpr int kHalf = kTileColumns / 2;

  __device__ void store(const RoundedTile& rounded, int row, const MatmulTile& tile) const {
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      Eight* own_out = out + int64_t{row} * (width / 8) + column_of(tile, 0) / 8;
      Eight* own_gate = gate_up + int64_t{row} * (width / 4) + column_of(tile, 0) / 8;
      const int left = row < tile.end_row ? width - column_of(tile, 0) : 0;
#pragma unroll
      for (int part = 0; part < kHalf / 32; ++part) {
        const Eight gate = eight_of(rounded, half, part);
        const Eight up = eight_of(rounded, half, part + kHalf / 32);
        const bool exists = 32 * part < left;
        store_if(exists, own_out + 4 * part, swiglu_of(gate, up));
        store_if(exists && gate_up != nullptr, own_gate + 4 * part, gate);
        store_if(exists && gate_up != nullptr, own_gate + width / 8 + 4 * part, up);
      }
    }
  }

  Eight* gate_up;
  Eight* out;
  int width;
};

struct SwiGluBackward : PlainEpilogue {
  static constexpr int kParts = kTileColumns / 32;

  /// Brings the gate and up values of a tile's last 64 rows into the L2 cache. Doing that for all
  /// of a tile, and earlier, is slower: many are evicted again before they are read.
  __device__ void prefetch_second_part(const MatmulTile& tile) const {
    const int row = tile.row + kMmaRows + threadIdx.x % kWarpgroup / 2;
    if (row >= tile.end_row) return;
    const Eight* own = gate_up + (int64_t{row} * 2 + threadIdx.x % 2) * (width / 8);
    for (int column = tile.column; column < min(tile.column + kTileColumns, width); column += 64) {
      prefetch_line(own + column / 8);
    }
  }

  /// All the loads start before the first is used, because they queue behind those of the matmuls.
  /// Places outside the matrix read its edge, which keeps the code free of branches.
  __device__ void store(const RoundedTile& rounded, int row, const MatmulTile& tile) const {
    Eight gates[2][kParts];
    Eight ups[2][kParts];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const Eight* own = gate_up + int64_t{min(row + 8 * half, tile.end_row - 1)} * (width / 4);
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        const unsigned column = min(column_of(tile, part), width - 8);
        gates[half][part] = load_now(own + column / 8);
        ups[half][part] = load_now(own + (width + column) / 8);
      }
    }
    if (row < tile.row + kMmaRows) prefetch_second_part(tile);
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      Eight* own = grad_gate_up + int64_t{row} * (width / 4) + column_of(tile, 0) / 8;
      const int left = row < tile.end_row ? width - column_of(tile, 0) : 0;
#pragma unroll
      for (int part = 0; part < kParts; ++part) {
        swiglu_backward_of(eight_of(rounded, half, part), gates[half][part], ups[half][part]);
        store_if(32 * part < left, own + 4 * part, gates[half][part]);
        store_if(32 * part < left, own + width / 8 + 4 * part, ups[half][part]);
      }
    }
  }

  const Eight* gate_up;
  Eight* grad_gate_up;
  int width;
};

}  // namespace

void matmul_swiglu(void* stream, const Matmul& matmul, void* gate_up, void* out) {
  start_matmul_with<false>(stream, "matmul_swiglu", matmul,
                           SwiGlu{{},
                                  static_cast<Eight*>(gate_up),
                                  static_cast<Eight*>(out),
                                  static_cast<int>(matmul.outputs() / 2)},
                           /*gated=*/true);
}

void matmul_swiglu_backward(void* stream, const Matmul& matmul, const void* gate_up,
                            void* grad_gate_up) {
  start_matmul_with<true>(stream, "matmul_swiglu_backward", matmul,
                          SwiGluBackward{{},
                                         static_cast<const Eight*>(gate_up),
                                         static_cast<Eight*>(grad_gate_up),
                                         static_cast<int>(matmul.outputs())});
}

}  // namespace ebb::cuda::detail
