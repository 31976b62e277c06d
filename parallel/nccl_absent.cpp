// The twin of nccl.cpp in a build without CUDA.
#include "core/cuda/runtime.h"
#include "core/error.h"
#include "parallel/nccl.h"

namespace ebb {

void prepare_nccl(const Placement&) { throw Error(cuda::absence_reason()); }

std::vector<std::string> detail::gpu_uuids() { return {}; }

c10::intrusive_ptr<c10d::Backend> make_nccl_backend(const c10::intrusive_ptr<c10d::Store>&, int,
                                                    int, std::chrono::seconds) {
  throw Error(cuda::absence_reason());
}

}  // namespace ebb
