#pragma once

#include <cuda.h>

#include "kernels/cuda/start.cuh"

/// Hopper's barriers in shared memory, its tensor memory accelerator (TMA), and clusters of blocks.
/// Addresses in shared memory are those of `__cvta_generic_to_shared`.
namespace ebb::cuda::detail {

constexpr int kWarpgroup = 4 * kWarp;

/// The most dynamic shared memory that a block can have.
constexpr int kMaxSharedBytes = 227 * 1024;

/// Tiles lie in shared memory in panels of 64 columns of bf16, with the 128-byte swizzle. A panel
/// must start at a multiple of kPanelAlignment.
constexpr int kPanelColumns = 64;
constexpr int kPanelRowBytes = 128;
constexpr int kPanelAlignment = 1024;

__device__ inline uint32_t dynamic_shared_memory() {
  extern __shared__ __align__(kPanelAlignment) char panels[];
  return __cvta_generic_to_shared(panels);
}

template <typename T>
__device__ T* shared_pointer(uint32_t address) {
  return static_cast<T*>(__cvta_shared_to_generic(address));
}

/// The compiler knows that these are the same in all lanes, so it keeps what follows from them in
/// uniform registers.
__device__ inline int warpgroup_index() {
  return __shfl_sync(kWholeWarp, threadIdx.x / kWarpgroup, 0);
}

__device__ inline int warp_index() { return __shfl_sync(kWholeWarp, threadIdx.x / kWarp, 0); }

/// It is true in one lane of a whole warp. Unlike a test of the thread's index, this tells the
/// compiler that only one lane goes on, which makes starting a TMA copy several times as fast.
__device__ inline bool elect_one() {
  int elected;
  asm volatile("{\n.reg .pred own;\nelect.sync _|own, 0xFFFFFFFF;\nselp.b32 %0, 1, 0, own;\n}"
               : "=r"(elected));
  return elected != 0;
}

/// The same address in another block of the cluster.
__device__ inline uint32_t in_block(uint32_t address, int rank) {
  uint32_t remote;
  asm("mapa.shared::cluster.u32 %0, %1, %2;" : "=r"(remote) : "r"(address), "r"(rank));
  return remote;
}

__device__ inline void sync_cluster() {
  asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" : : : "memory");
}

/// The same without a fence, where no block goes on to read what another has written.
__device__ inline void sync_cluster_relaxed() {
  asm volatile("barrier.cluster.arrive.relaxed;\nbarrier.cluster.wait;" : : : "memory");
}

/// Makes this thread's writes to shared memory visible to TMA and to the tensor cores.
__device__ inline void fence_async_proxy() {
  asm volatile("fence.proxy.async.shared::cta;" : : : "memory");
}

/// An mbarrier. A phase ends when all its arrivals, and all the bytes that they announced, are in.
struct Barrier {
  static constexpr int kBytes = 8;

  uint32_t address;

  __device__ void init(int arrivals) const {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" : : "r"(address), "r"(arrivals));
  }
  __device__ void arrive() const {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" : : "r"(address) : "memory");
  }
  __device__ void arrive_in_block(int rank) const {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];"
                 :
                 : "r"(in_block(address, rank))
                 : "memory");
  }
  __device__ void arrive_expecting(int bytes) const {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;"
                 :
                 : "r"(address), "r"(bytes)
                 : "memory");
  }
  /// Arrives when this thread's `cp.async` copies so far are done.
  __device__ void arrive_after_copies() const {
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];"
                 :
                 : "r"(address)
                 : "memory");
  }
  __device__ void wait(int parity) const {
    asm volatile(
        "{\n.reg .pred done;\nAGAIN:\n"
        "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n@!done bra AGAIN;\n}"
        :
        : "r"(address), "r"(parity)
        : "memory");
  }
};

/// A place in a ring of buffers, each of which has a barrier that says it is full and one that says
/// it is empty. The producer and each consumer go round with a Ring of their own.
struct Ring {
  static constexpr int kStageBytes = 2 * Barrier::kBytes;

  uint32_t barriers;
  int stages;
  int stage = 0;
  int parity = 0;

  /// One thread calls this. The block or the cluster must then synchronise.
  __device__ void init(int producer_arrivals, int consumer_arrivals) const {
    for (Ring each = *this; each.stage < stages; ++each.stage) {
      each.full().init(producer_arrivals);
      each.empty().init(consumer_arrivals);
    }
    asm volatile("fence.mbarrier_init.release.cluster;" : : : "memory");
  }

  __device__ Barrier full() const { return {barriers + stage * kStageBytes}; }
  __device__ Barrier empty() const { return {full().address + Barrier::kBytes}; }
  __device__ void wait_until_full() const { full().wait(parity); }
  /// In the first round it returns at once.
  __device__ void wait_until_empty() const { empty().wait(parity ^ 1); }

  /// Each consuming warp counts as one arrival.
  __device__ void release() const {
    if (threadIdx.x % kWarp == 0) empty().arrive();
  }

  __device__ void advance() {
    if (++stage < stages) return;
    stage = 0;
    parity ^= 1;
  }
  __device__ void skip(int count) {
    parity ^= (stage + count) / stages % 2;
    stage = (stage + count) % stages;
  }
};

/// Lets two consumer warpgroups use the tensor cores in turn, so that one's other work overlaps the
/// other's matmuls. The first turn is warpgroup 0's.
class Turns {
 public:
  __device__ explicit Turns(int consumer) : own_(kFirstBarrier + consumer) {
    if (consumer == 1) pass();
  }
  __device__ void take() const {
    asm volatile("bar.sync %0, %1;" : : "r"(own_), "n"(2 * kWarpgroup) : "memory");
  }
  __device__ void pass() const {
    asm volatile("bar.arrive %0, %1;" : : "r"(own_ ^ 1), "n"(2 * kWarpgroup) : "memory");
  }

 private:
  static constexpr int kFirstBarrier = 2;
  int own_;
};

/// In a block of one producer and two consumer warpgroups, the producer gives its registers away.
__device__ inline void become_producer() { asm volatile("setmaxnreg.dec.sync.aligned.u32 40;"); }
__device__ inline void become_consumer() { asm volatile("setmaxnreg.inc.sync.aligned.u32 232;"); }
constexpr int kSpecializedThreads = 3 * kWarpgroup;

/// Describes a row-major bf16 matrix to TMA, which then copies one panel of `box_rows` rows at a
/// time. What lies outside the matrix reads as zeros.
CUtensorMap tensor_map(const void* data, int64_t rows, int64_t columns, int64_t row_stride,
                       int box_rows);

__device__ inline void prefetch_tensor_map(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" : : "l"(&map) : "memory");
}

/// How long loaded bytes stay in the L2 cache. These are what `createpolicy` gives for a fraction
/// of 1.
constexpr uint64_t kEvictFirst = 0x12F0000000000000;
constexpr uint64_t kEvictNormal = 0x1000000000000000;

/// Starts the copy of the panel whose first element is (`row`, `column`). Its bytes count on
/// `full`.
__device__ inline void load_panel(uint32_t target, const CUtensorMap& map, int row, int column,
                                  Barrier full, bool read_once = false) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;"
      :
      : "r"(target), "l"(&map), "r"(column), "r"(row), "r"(full.address),
        "l"(read_once ? kEvictFirst : kEvictNormal)
      : "memory");
}

/// The same, into both blocks of a cluster of two.
__device__ inline void multicast_panel(uint32_t target, const CUtensorMap& map, int row, int column,
                                       Barrier full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3}], [%4], %5;"
      :
      : "r"(target), "l"(&map), "r"(column), "r"(row), "r"(full.address), "h"(uint16_t{0b11})
      : "memory");
}

/// Writes to the shared memory of block `rank` of the cluster. The bytes count on its `arrived`.
__device__ inline void send(float4 values, uint32_t target, Barrier arrived, int rank) {
  asm volatile(
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1, %2, %3, %4}, "
      "[%5];"
      :
      : "r"(in_block(target, rank)), "f"(values.x), "f"(values.y), "f"(values.z), "f"(values.w),
        "r"(in_block(arrived.address, rank))
      : "memory");
}

/// Launches a kernel that calls `wait_for_inputs`, in clusters of `cluster_size` blocks along x.
template <typename Arguments>
void start_on_hopper(void (*kernel)(Arguments), const char* name, dim3 blocks, BlockShape block,
                     int cluster_size, void* stream, const Arguments& arguments) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, kMaxSharedBytes);
  cudaLaunchAttribute attributes[2] = {};
  attributes[0].id = cudaLaunchAttributeProgrammaticStreamSerialization;
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].id = cudaLaunchAttributeClusterDimension;
  attributes[1].val.clusterDim = {static_cast<unsigned>(cluster_size), 1, 1};
  const cudaLaunchConfig_t config{blocks,
                                  dim3(block.threads),
                                  block.shared_bytes,
                                  static_cast<cudaStream_t>(stream),
                                  attributes,
                                  2};
  cudaLaunchKernelEx(&config, kernel, arguments);
  require_started(name);
}

}  // namespace ebb::cuda::detail
