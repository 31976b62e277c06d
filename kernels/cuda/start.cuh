#pragma once

#include "kernels/cuda/common.cuh"

/// A decode step is hundreds of short kernels. On Hopper each may be scheduled while the one before
/// still runs, and wait on the chip. Code built for earlier cards launches in the ordinary way.
namespace ebb::cuda {

/// Every kernel that `start_early` launches calls this before it touches memory.
__device__ inline void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

/// The same, but the next kernel is scheduled only once this one's inputs are ready. That kernel
/// may therefore read them before its own wait.
__device__ inline void wait_for_inputs_shared_with_next() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/// Brings the 128 bytes around an address into the L2 cache. It may come before the wait.
__device__ inline void prefetch_line(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" : : "l"(address));
}

/// A decode step is a CUDA graph, in which neither the weights nor the cached keys change before
/// they are read. So there a kernel may read those before it waits for its inputs.
inline bool is_in_graph(void* stream) {
  cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
  cudaStreamIsCapturing(static_cast<cudaStream_t>(stream), &status);
  return status == cudaStreamCaptureStatusActive;
}

/// The threads of a block, and its dynamic shared memory.
struct BlockShape {
  BlockShape(int threads, size_t shared_bytes = 0) : threads(threads), shared_bytes(shared_bytes) {}

  int threads;
  size_t shared_bytes;
};

template <typename... Parameters, typename... Arguments>
void start_early(void (*kernel)(Parameters...), dim3 blocks, BlockShape block, Launch launch,
                 Arguments... arguments) {
  // It is the code that has to wait, so a Hopper that runs older code must not start it early.
  static const bool waits = [&] {
    cudaFuncAttributes code{};
    return cudaFuncGetAttributes(&code, kernel) == cudaSuccess && code.ptxVersion >= 90;
  }();
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{
      blocks, dim3(block.threads), block.shared_bytes, stream_of(launch), &early, waits ? 1U : 0U};
  cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
}

}  // namespace ebb::cuda
