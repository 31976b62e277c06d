#pragma once

#include "kernels/cuda/hopper/pipeline.cuh"
#include "kernels/cuda/warp_matrix.cuh"

/// Hopper's asynchronous matmul of a warpgroup: 64 x 16 by 16 x N, from bf16 into fp32. In FP8 it
/// takes twice the depth, which has the same bytes and so the same layout.
namespace ebb::cuda::detail {

using Bf16 = __nv_bfloat16;

constexpr int kMmaRows = 64;
constexpr int kMmaDepth = 16;

/// A thread's share of 64 x N sums. Of each eight columns it has 2 * (lane % 4) and the next: in
/// its first row, and then in the row eight below.
template <int N>
struct Sums {
  static constexpr int kCount = N / 2;

  /// Which of the thread's two rows has value `i`, and in which column.
  __device__ static constexpr int half_of(int i) { return i / 2 % 2; }
  __device__ static int column_of(int i) { return threadIdx.x % 4 * 2 + offset_of(i); }
  /// The column, from the thread's first.
  __device__ static constexpr int offset_of(int i) { return i / 4 * 8 + i % 2; }

  __device__ float& operator[](int i) { return values[i]; }
  __device__ float operator[](int i) const { return values[i]; }

  /// Keeps the compiler from moving a use of the sums across the start or the end of a matmul.
  __device__ void pin() {
#pragma unroll
    for (int i = 0; i < kCount; ++i) asm volatile("" : "+f"(values[i]) : : "memory");
  }

  float values[kCount];
};

/// The first of this thread's two rows among the 64.
__device__ inline int sum_row() {
  return threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / 4;
}

/// Reduces over the four lanes that share a row.
template <typename Op>
__device__ float row_reduce(float value, Op op) {
  value = op(value, __shfl_xor_sync(kWholeWarp, value, 1));
  return op(value, __shfl_xor_sync(kWholeWarp, value, 2));
}

/// Sums that are rounded to bf16. They can be the left operand of another matmul.
template <int N>
struct Rounded {
  __device__ void set(const Sums<N>& sums) {
#pragma unroll
    for (int i = 0; i < N / 4; ++i) pairs[i] = pack_pair<Bf16>(sums[2 * i], sums[2 * i + 1]);
  }

  /// Keeps the compiler from putting the rounding off, which would hold on to the sums' registers.
  __device__ void pin() {
#pragma unroll
    for (uint32_t& pair : pairs) asm volatile("" : "+r"(pair) : : "memory");
  }

  /// Trades values within the four lanes of a row, so that they can be stored 16 bytes at a time.
  /// Lane i of the four gets the columns from 32 * `part` + 8 * i on. A whole warp must call this.
  __device__ uint4 eight_columns(int half, int part) const {
    uint32_t four[4];
#pragma unroll
    for (int i = 0; i < 4; ++i) four[i] = pairs[8 * part + 2 * i + half];
    const auto trade = [](uint32_t& low, uint32_t& high, int distance) {
      const bool upper = (threadIdx.x & distance) != 0;
      const uint32_t got = __shfl_xor_sync(kWholeWarp, upper ? low : high, distance);
      low = upper ? got : low;
      high = upper ? high : got;
    };
    trade(four[0], four[1], 1);
    trade(four[2], four[3], 1);
    trade(four[0], four[2], 2);
    trade(four[1], four[3], 2);
    return {four[0], four[1], four[2], four[3]};
  }

  /// Writes one of the thread's rows, as far as `columns` go. A whole warp must call this.
  __device__ void store(int half, void* row, int columns) const {
#pragma unroll
    for (int part = 0; part < N / 32; ++part) {
      const uint4 eight = eight_columns(half, part);
      const int index = 4 * part + threadIdx.x % 4;
      if (8 * index < columns) static_cast<uint4*>(row)[index] = eight;
    }
  }

  uint32_t pairs[N / 4];
};

/// An operand in shared memory, in panels of `panel_rows` rows. The matmul sums over its columns,
/// or with `kTransposed` over its rows.
template <bool kTransposed>
struct SharedOperand {
  uint32_t address;
  int panel_rows;

  /// The matrix descriptor of the 16 columns, or rows, of one matmul.
  __device__ uint64_t descriptor(int step) const {
    constexpr int kPanelSteps = kPanelColumns / kMmaDepth;
    const int panel_bytes = panel_rows * kPanelRowBytes;
    const int offset = kTransposed ? step * kMmaDepth * kPanelRowBytes
                                   : step / kPanelSteps * panel_bytes +
                                         step % kPanelSteps * kMmaDepth * sizeof(Bf16);
    // The fields are the start, the strides of panels and of eight rows, and the swizzle.
    const uint32_t low =
        ((address & 0x3FFFF) >> 4) + (offset >> 4) + ((kTransposed ? panel_bytes >> 4 : 1) << 16);
    constexpr uint64_t kHigh = (8 * kPanelRowBytes >> 4) | 1U << 30;
    return kHigh << 32 | low;
  }
};

/// Comes before the first matmul on registers that other instructions have touched.
__device__ inline void begin_matmuls() { asm volatile("wgmma.fence.sync.aligned;" : : : "memory"); }

/// Makes one group of the matmuls that have been started since the last commit.
__device__ inline void commit_matmuls() {
  asm volatile("wgmma.commit_group.sync.aligned;" : : : "memory");
}

/// Waits for all groups of matmuls but the latest `kPending`.
template <int kPending>
__device__ void wait_for_matmuls() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" : : "n"(kPending) : "memory");
}

/// Keeps the work on `sums` ahead of a wait for matmuls, with which it is meant to overlap. The
/// assembler moves such a wait up as far as the last branch, and looking at a full ring is one.
template <int N>
__device__ void finish_before_waiting(Sums<N>& sums, const Ring& full_ring) {
  sums.pin();
  full_ring.wait_until_full();
}

// The instruction names each register of the sums, and inline assembly takes only literal text.
#define EBB_EIGHT(i)                                                                         \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]), \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])
#define EBB_NAMES_16 "%0,%1,%2,%3,%4,%5,%6,%7"
#define EBB_NAMES_32 EBB_NAMES_16 ",%8,%9,%10,%11,%12,%13,%14,%15"
#define EBB_NAMES_48 EBB_NAMES_32 ",%16,%17,%18,%19,%20,%21,%22,%23"
#define EBB_NAMES_64 EBB_NAMES_48 ",%24,%25,%26,%27,%28,%29,%30,%31"
#define EBB_NAMES_80 EBB_NAMES_64 ",%32,%33,%34,%35,%36,%37,%38,%39"
#define EBB_NAMES_96 EBB_NAMES_80 ",%40,%41,%42,%43,%44,%45,%46,%47"
#define EBB_NAMES_112 EBB_NAMES_96 ",%48,%49,%50,%51,%52,%53,%54,%55"
#define EBB_NAMES_128 EBB_NAMES_112 ",%56,%57,%58,%59,%60,%61,%62,%63"
#define EBB_NAMES_144 EBB_NAMES_128 ",%64,%65,%66,%67,%68,%69,%70,%71"
#define EBB_NAMES_160 EBB_NAMES_144 ",%72,%73,%74,%75,%76,%77,%78,%79"
#define EBB_NAMES_176 EBB_NAMES_160 ",%80,%81,%82,%83,%84,%85,%86,%87"
#define EBB_NAMES_192 EBB_NAMES_176 ",%88,%89,%90,%91,%92,%93,%94,%95"
#define EBB_SUMS_16 EBB_EIGHT(0)
#define EBB_SUMS_32 EBB_SUMS_16, EBB_EIGHT(8)
#define EBB_SUMS_48 EBB_SUMS_32, EBB_EIGHT(16)
#define EBB_SUMS_64 EBB_SUMS_48, EBB_EIGHT(24)
#define EBB_SUMS_80 EBB_SUMS_64, EBB_EIGHT(32)
#define EBB_SUMS_96 EBB_SUMS_80, EBB_EIGHT(40)
#define EBB_SUMS_112 EBB_SUMS_96, EBB_EIGHT(48)
#define EBB_SUMS_128 EBB_SUMS_112, EBB_EIGHT(56)
#define EBB_SUMS_144 EBB_SUMS_128, EBB_EIGHT(64)
#define EBB_SUMS_160 EBB_SUMS_144, EBB_EIGHT(72)
#define EBB_SUMS_176 EBB_SUMS_160, EBB_EIGHT(80)
#define EBB_SUMS_192 EBB_SUMS_176, EBB_EIGHT(88)
#define EBB_WGMMA(n, types, adds, operands, transposes)                 \
  "{\n.reg .pred adds;\nsetp.ne.b32 adds, " adds                        \
  ", 0;\nwgmma.mma_async.sync.aligned.m64n" #n types " {" EBB_NAMES_##n \
      "}, " operands ", adds, 1, 1" transposes ";\n}"
#define EBB_BF16 "k16.f32.bf16.bf16"
#define EBB_FP8 "k32.f32.e4m3.e4m3"

/// Starts sums = left * right^T over `kDepth` columns, or adds that to the sums. `kDepth`
/// counts pairs of columns in FP8.
template <int kDepth, bool kFp8 = false, int N, bool kLeftTransposed, bool kRightTransposed>
__device__ void start_matmul(Sums<N>& sums, SharedOperand<kLeftTransposed> left,
                             SharedOperand<kRightTransposed> right, bool adds) {
  static_assert(N % 16 == 0 && N <= 192);
  static_assert(!kFp8 || !(kLeftTransposed || kRightTransposed));
#define EBB_START(n, instruction)                                        \
  asm volatile(instruction                                               \
               : EBB_SUMS_##n                                            \
               : "r"(int{adds || step > 0}), "l"(left.descriptor(step)), \
                 "l"(right.descriptor(step)), "n"(int{kLeftTransposed}), \
                 "n"(int{kRightTransposed}))
#define EBB_CASE(n, flag, operands, transposes)                                          \
  if constexpr (N == n && kFp8) EBB_START(n, EBB_WGMMA(n, EBB_FP8, flag, operands, "")); \
  if constexpr (N == n && !kFp8)                                                         \
    EBB_START(n, EBB_WGMMA(n, EBB_BF16, flag, operands, ", " transposes));
#pragma unroll
  for (int step = 0; step < kDepth / kMmaDepth; ++step) {
    EBB_CASE(16, "%8", "%9, %10", "%11, %12")
    EBB_CASE(32, "%16", "%17, %18", "%19, %20")
    EBB_CASE(48, "%24", "%25, %26", "%27, %28")
    EBB_CASE(64, "%32", "%33, %34", "%35, %36")
    EBB_CASE(80, "%40", "%41, %42", "%43, %44")
    EBB_CASE(96, "%48", "%49, %50", "%51, %52")
    EBB_CASE(112, "%56", "%57, %58", "%59, %60")
    EBB_CASE(128, "%64", "%65, %66", "%67, %68")
    EBB_CASE(144, "%72", "%73, %74", "%75, %76")
    EBB_CASE(160, "%80", "%81, %82", "%83, %84")
    EBB_CASE(176, "%88", "%89, %90", "%91, %92")
    EBB_CASE(192, "%96", "%97, %98", "%99, %100")
  }
#undef EBB_CASE
#undef EBB_START
}

/// Starts sums += left * right, with the left operand in registers.
template <int kDepth, int N>
__device__ void start_matmul(Sums<N>& sums, const Rounded<kDepth>& left,
                             SharedOperand<true> right) {
  static_assert(N == 64 || N == 128);
#define EBB_CASE(n, operands)                                                    \
  if constexpr (N == n) {                                                        \
    asm volatile(EBB_WGMMA(n, EBB_BF16, "1", operands, ", 1")                    \
                 : EBB_SUMS_##n                                                  \
                 : "r"(left.pairs[4 * step]), "r"(left.pairs[4 * step + 1]),     \
                   "r"(left.pairs[4 * step + 2]), "r"(left.pairs[4 * step + 3]), \
                   "l"(right.descriptor(step)));                                 \
  }
#pragma unroll
  for (int step = 0; step < kDepth / kMmaDepth; ++step) {
    EBB_CASE(64, "{%32,%33,%34,%35}, %36")
    EBB_CASE(128, "{%64,%65,%66,%67}, %68")
  }
#undef EBB_CASE
}

}  // namespace ebb::cuda::detail
