#include "kernels/random_fill.h"

#include <numbers>

#include "kernels/launch.h"

namespace ebb {

void fill_normal(const Tensor& tensor, RandomKey key, double deviation) {
  mark_written(tensor);
  if (runs_on_gpu(tensor)) {
    return cuda::fill_normal(launch_for("fill_normal", {tensor}), tensor.data_ptr(), tensor.numel(),
                             key, static_cast<float>(deviation));
  }
  const Tensor uniform = at::empty({tensor.numel(), 2}, at::kFloat);
  auto* uniforms = uniform.data_ptr<float>();
  for (int64_t i = 0; i < 2 * tensor.numel(); ++i) uniforms[i] = key.at(i).uniform();
  const Tensor radius = uniform.select(1, 0).log().mul_(-2).sqrt_();
  const Tensor cosine = uniform.select(1, 1).mul(2 * std::numbers::pi).cos_();
  tensor.copy_(radius.mul_(deviation).mul_(cosine).view(tensor.sizes()));
}

}  // namespace ebb
