#include "parallel/nccl.h"

#include <cuda_runtime_api.h>
#include <torch/csrc/distributed/c10d/ProcessGroupNCCL.hpp>

#include <iomanip>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "parallel/nccl_variables.h"

namespace ebb {

void prepare_nccl(const Placement& placement) {
  detail::set_nccl_variables(
      placement, placement.local_size > cuda::device_count() && !placement.launcher_binds_gpus);
}

std::vector<std::string> detail::gpu_uuids() {
  std::vector<std::string> uuids(cuda::device_count());
  for (int index = 0; index < std::ssize(uuids); ++index) {
    cudaDeviceProp properties{};
    const cudaError_t status = cudaGetDeviceProperties(&properties, index);
    require(status == cudaSuccess, "CUDA could not describe GPU ", index, ": ",
            cudaGetErrorString(status));
    for (const char byte : properties.uuid.bytes) {
      uuids[index] += concat(std::hex, std::setfill('0'), std::setw(2), byte & 0xff);
    }
  }
  return uuids;
}

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>& store,
                                                    int rank, int size,
                                                    std::chrono::seconds timeout) {
  const auto options = c10d::ProcessGroupNCCL::Options::create();
  options->timeout = timeout;
  return c10::make_intrusive<c10d::ProcessGroupNCCL>(store, rank, size, options);
}

}  // namespace ebb
