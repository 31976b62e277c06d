#pragma once

#include "kernels/cuda/common.cuh"

/// The PTX instructions, of Ampere and later, that move 16-bit tiles to the tensor cores and
/// multiply them. Addresses in shared memory are those of `__cvta_generic_to_shared`.
namespace ebb::cuda::detail {

/// Starts a copy of 16 bytes to shared memory. If `wanted` is false, it reads nothing and writes
/// zeros. Bytes that are `read_once` are the first to leave the L2 cache, and so evict nothing
/// else.
__device__ inline void copy_async(uint32_t target, const void* source, bool wanted,
                                  bool read_once = true) {
  uint64_t policy;
  if (read_once) {
    asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(policy));
  } else {
    asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(policy));
  }
  asm volatile("cp.async.cg.shared.global.L2::cache_hint [%0], [%1], 16, %2, %3;"
               :
               : "r"(target), "l"(source), "r"(wanted ? 16 : 0), "l"(policy)
               : "memory");
}

/// Makes one group of the copies that this thread has started since its last commit.
__device__ inline void commit_copies() { asm volatile("cp.async.commit_group;" : : : "memory"); }

/// Waits for all of this thread's groups of copies but the latest `kPending`.
template <int kPending>
__device__ void wait_for_copies() {
  asm volatile("cp.async.wait_group %0;" : : "n"(kPending) : "memory");
}

/// Loads four 8 x 8 matrices. Lane i gives the address of row i % 8 of matrix i / 8.
template <bool kTransposed>
__device__ uint4 load_matrices(uint32_t row) {
  uint4 out;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(out.x), "=r"(out.y), "=r"(out.z), "=r"(out.w)
                 : "r"(row)
                 : "memory");
  }
  return out;
}

/// Transposes an 8 x 8 matrix, of which each lane holds two neighbouring elements.
__device__ inline uint32_t transpose_matrix(uint32_t pair) {
  uint32_t out;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(out) : "r"(pair));
  return out;
}

/// sum += a * b, for a 16 x 16 by 16 x 8 matmul. A lane holds columns 2 * (lane % 4) and the next
/// of `sum`: row lane / 4 in x and y, and the row eight below in z and w.
template <typename T>
__device__ void multiply(float4& sum, uint4 a, uint2 b) {
  if constexpr (std::is_same_v<T, __half>) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, "
        "{%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  } else {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, "
        "{%8,%9}, {%0,%1,%2,%3};"
        : "+f"(sum.x), "+f"(sum.y), "+f"(sum.z), "+f"(sum.w)
        : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
  }
}

/// Rounds two floats into one register of an operand.
template <typename T>
__device__ uint32_t pack_pair(float first, float second) {
  Pack<T, 2> pack;
  pack.set(0, first);
  pack.set(1, second);
  return *reinterpret_cast<const uint32_t*>(&pack);
}

}  // namespace ebb::cuda::detail
