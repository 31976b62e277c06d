// Makes the operands of FP8 matmuls. To quantize, a block holds a row in its registers between
// finding its scale and writing its codes. To transpose, a thread reads 16 rows of 8 columns, and
// writes each column as 16 bytes, so nothing goes through shared memory.
#include "kernels/cuda/fp8.cuh"
#include "kernels/cuda/start.cuh"

namespace ebb::cuda::detail {
namespace {

using Eight = Pack<__nv_bfloat16, 8>;
using EightCodes = Pack<uint8_t, 8>;

constexpr int kRowThreads = 512;
constexpr int kHeldPacks = 10;  // What a row has beyond these for each thread is read twice.

__global__ void __launch_bounds__(kRowThreads, 2)
    quantize_kernel(int packs, const Eight* values, EightCodes* codes, float* scales) {
  values += blockIdx.x * int64_t{packs};
  codes += blockIdx.x * int64_t{packs};
  wait_for_inputs();
  const auto load = [&](int index) {
    return __ldcg(reinterpret_cast<const uint4*>(values) + index);
  };
  uint32_t two_largest = 0;  // Of the even and of the odd columns, as the bits of bf16.
  const auto note = [&](uint4 bits) {
    for (const uint32_t pair : {bits.x, bits.y, bits.z, bits.w}) {
      two_largest = __vmaxu2(two_largest, pair & 0x7FFF7FFF);
    }
  };
  uint4 held[kHeldPacks];
#pragma unroll
  for (int i = 0; i < kHeldPacks; ++i) {
    const int index = threadIdx.x + i * blockDim.x;
    held[i] = index < packs ? load(index) : uint4{};
  }
  const int first_further = threadIdx.x + kHeldPacks * blockDim.x;
  for (int index = first_further; index < packs; index += blockDim.x) note(load(index));
#pragma unroll
  for (const uint4 bits : held) note(bits);

  const float scale =
      fp8_scale(block_reduce(max(two_largest << 16, two_largest & 0xFFFF0000), Max{}));
  if (threadIdx.x == 0) scales[blockIdx.x] = scale;
  const auto store = [&, inverse = 1 / scale](int index, uint4 bits) {
    codes[index] = encode(*reinterpret_cast<const Eight*>(&bits), inverse);
  };
#pragma unroll
  for (int i = 0; i < kHeldPacks; ++i) {
    const int index = threadIdx.x + i * blockDim.x;
    if (index < packs) store(index, held[i]);
  }
  for (int index = first_further; index < packs; index += blockDim.x) store(index, load(index));
}

__device__ float factor_of(const TransposeArgs& args, int64_t row) {
  return args.factors != nullptr ? args.factors[row] : 1;
}

/// It runs as one block.
__global__ void common_scale_kernel(TransposeArgs args) {
  uint32_t largest = 0;
#pragma unroll 8
  for (int row = threadIdx.x; row < args.matrices * args.rows; row += blockDim.x) {
    largest = max(largest, magnitude_of(args.scales[row] * factor_of(args, row)));
  }
  largest = block_reduce(largest, Max{});
  if (threadIdx.x == 0) *args.common_scale = __uint_as_float(largest);
}

// A warp takes 64 rows of 64 columns, and a block's warps lie two across and four down.
constexpr int kThreadRows = 16;
constexpr int kBlockRows = 256;
constexpr int kBlockColumns = 128;
constexpr int kTransposeThreads = kBlockRows / kThreadRows * kBlockColumns / 8;

// A thread holds its values as whole words, because smaller pieces would each take a register.
/// Columns 2 * `index` and the next, of eight in bf16.
__device__ float2 pair_of(uint4 bits, int index) {
  const uint32_t word = index == 0 ? bits.x : index == 1 ? bits.y : index == 2 ? bits.z : bits.w;
  return {__uint_as_float(word << 16), __uint_as_float(word & 0xFFFF0000)};
}

/// The same of eight codes.
__device__ float2 pair_of(uint2 bits, int index) {
  return decode_pair((index < 2 ? bits.x : bits.y) >> index % 2 * 16);
}

/// `Bits` holds eight values.
template <typename Bits>
__global__ void __launch_bounds__(kTransposeThreads, 2) transpose_kernel(TransposeArgs args) {
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int column = blockIdx.x * kBlockColumns + (warp % 2 * 8 + lane % 8) * 8;
  const int first = blockIdx.y * kBlockRows + (warp / 2 * 4 + lane / 8) * kThreadRows;
  if (column >= args.columns || first >= args.rows) return;
  const auto row_of = [&](int i) { return blockIdx.z * args.rows + min(first + i, args.rows - 1); };
  Bits rows[kThreadRows];
#pragma unroll
  for (int i = 0; i < kThreadRows; ++i) {
    rows[i] = __ldg(static_cast<const Bits*>(args.values) +
                    (int64_t{row_of(i)} * args.columns + column) / 8);
  }
  const float common = *args.common_scale;
  const float inverse = 1 / common;
  uint32_t columns[8][kThreadRows / 4];
#pragma unroll
  for (int word = 0; word < kThreadRows / 4; ++word) {
    float values[8][4];
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int row = row_of(4 * word + i);
      const float scale = sizeof(Bits) == 8 ? args.scales[row] : 1;
      const float multiplier =
          first + 4 * word + i < args.rows ? scale * factor_of(args, row) * inverse : 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        const float2 pair = pair_of(rows[4 * word + i], j);
        values[2 * j][i] = pair.x * multiplier;
        values[2 * j + 1][i] = pair.y * multiplier;
      }
    }
#pragma unroll
    for (int j = 0; j < 8; ++j) {
      const float* four = values[j];
      columns[j][word] = encode_pair(four[0], four[1]) | uint32_t{encode_pair(four[2], four[3])}
                                                             << 16;
    }
  }
  const int64_t out_row = int64_t{blockIdx.z} * args.columns + column;
  const int out_packs = (args.rows + kThreadRows - 1) / kThreadRows;
  uint4* out = reinterpret_cast<uint4*>(args.out_codes) + out_row * out_packs + first / kThreadRows;
#pragma unroll
  for (int j = 0; j < 8; ++j) {
    out[j * out_packs] = {columns[j][0], columns[j][1], columns[j][2], columns[j][3]};
    if (first == 0) args.out_scales[out_row + j] = common;
  }
}

void require_eights(const char* name, bool in_bf16, int width, const void* values) {
  require(in_bf16 && width % 8 == 0 && reinterpret_cast<uintptr_t>(values) % 16 == 0, name,
          ": expected bf16 rows of whole 16 bytes, got ", width, " columns");
}

}  // namespace

void quantize_rows(Launch launch, int64_t rows, int width, const void* values, uint8_t* codes,
                   float* scales) {
  require_eights("quantize_rows", launch.dtype == Dtype::kBFloat16, width, values);
  const int packs = width / 8;
  start_early(quantize_kernel, rows, threads_for(divide_up(packs, 4), kRowThreads), launch, packs,
              values, reinterpret_cast<EightCodes*>(codes), scales);
  require_started("quantize_rows");
}

void transpose_to_fp8(Launch launch, const TransposeArgs& args) {
  require_eights("transpose_to_fp8", args.is_coded || launch.dtype == Dtype::kBFloat16,
                 args.columns, args.values);
  common_scale_kernel<<<1, 1024, 0, stream_of(launch)>>>(args);
  const dim3 blocks(divide_up(args.columns, kBlockColumns), divide_up(args.rows, kBlockRows),
                    args.matrices);
  const auto kernel = args.is_coded ? transpose_kernel<uint2> : transpose_kernel<uint4>;
  kernel<<<blocks, kTransposeThreads, 0, stream_of(launch)>>>(args);
  require_started("transpose_to_fp8");
}

}  // namespace ebb::cuda::detail
