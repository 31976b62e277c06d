#pragma once

#include "kernels/cuda/common.cuh"

/// A decode step is hundreds of short kernels. On Hopper each may be scheduled while the one before
/// still runs, and wait on the chip. Code built for earlier cards launches in the ordinary way.
namespace ebb::cuda {

/// The first statement of every kernel that `start_early` launches.
__device__ inline void wait_for_inputs() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
  cudaGridDependencySynchronize();
#endif
}

template <typename... Parameters, typename... Arguments>
void start_early(void (*kernel)(Parameters...), dim3 blocks, int threads, Launch launch,
                 Arguments... arguments) {
  // It is the code that has to wait, so a Hopper that runs older code must not start it early.
  static const bool waits = [&] {
    cudaFuncAttributes code{};
    return cudaFuncGetAttributes(&code, kernel) == cudaSuccess && code.ptxVersion >= 90;
  }();
  cudaLaunchAttribute early{};
  early.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  early.val.programmaticStreamSerializationAllowed = 1;
  const cudaLaunchConfig_t config{blocks, dim3(threads),  0, stream_of(launch),
                                  &early, waits ? 1U : 0U};
  cudaLaunchKernelEx(&config, kernel, static_cast<Parameters>(arguments)...);
}

}  // namespace ebb::cuda
