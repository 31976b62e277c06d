#include "kernels/launch.h"

#include "core/cuda/runtime.h"
#include "core/error.h"

namespace ebb {

cuda::Launch launch_for(const char* operation, std::initializer_list<Tensor> tensors) {
  const at::ScalarType dtype = tensors.begin()->scalar_type();
  for (const Tensor& tensor : tensors) {
    if (!tensor.defined()) continue;
    require(tensor.is_cuda() && tensor.scalar_type() == dtype && tensor.is_contiguous(), operation,
            ": expected contiguous ", dtype, " tensors on the GPU, got ", tensor.scalar_type(),
            " on ", tensor.device(), " with strides ", tensor.strides());
  }
  switch (dtype) {
    case at::kFloat:
      return {cuda::Dtype::kFloat32, cuda::current_stream()};
    case at::kBFloat16:
      return {cuda::Dtype::kBFloat16, cuda::current_stream()};
    case at::kHalf:
      return {cuda::Dtype::kFloat16, cuda::current_stream()};
    default:
      throw Error(operation, ": expected fp32, bf16 or fp16, got ", dtype);
  }
}

}  // namespace ebb
