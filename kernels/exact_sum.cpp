#include "kernels/exact_sum.h"

#include "kernels/cuda/exact_sum.h"
#include "kernels/launch.h"

namespace ebb::detail {

Tensor exact_sum(const Tensor& x, const Residual& residual) {
  if (!runs_on_gpu(x)) return x.to(at::kFloat).add_(residual.remainder).add_(residual.rounded);
  Tensor sum = at::empty_like(x, at::kFloat);
  cuda::detail::exact_sum(launch_for("exact_sum", {x, residual.rounded, residual.remainder}),
                          x.numel(), address_of(x), address_of(residual.remainder),
                          address_of(residual.rounded), sum.data_ptr<float>());
  return sum;
}

std::pair<Tensor, Residual> split_exact_sum(const Tensor& sum, at::ScalarType dtype) {
  const std::array parts = {at::empty_like(sum, dtype), at::empty_like(sum, dtype),
                            at::empty_like(sum, dtype)};
  if (runs_on_gpu(sum)) {
    cuda::detail::split_exact_sum(launch_for("split_exact_sum", {parts[0]}), sum.numel(),
                                  sum.const_data_ptr<float>(), parts[0].data_ptr(),
                                  parts[1].data_ptr(), parts[2].data_ptr());
  } else {
    const Tensor rest = sum.clone();
    for (const Tensor& part : parts) rest.sub_(part.copy_(rest));
  }
  // The remainder is added first, so it gets the middle bits.
  return {parts[0], {.rounded = parts[2], .remainder = parts[1]}};
}

}  // namespace ebb::detail
