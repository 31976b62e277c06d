#include "kernels/rotary.h"

#include "kernels/launch.h"

namespace ebb {

Tensor rotary_angles(const Tensor& positions, const Tensor& frequencies) {
  const Tensor angles = positions.unsqueeze(1) * frequencies;
  return at::cat({angles.cos(), angles.sin()}, 1);
}

void rotate(const Tensor& heads, int64_t rotated_heads, const Tensor& cos_sin, int direction) {
  if (runs_on_gpu(heads)) {
    return cuda::rotate(launch_for("rotate", {heads}),
                        {.tokens = heads.size(0),
                         .heads = static_cast<int>(heads.size(1)),
                         .rotated_heads = static_cast<int>(rotated_heads),
                         .head_size = static_cast<int>(heads.size(2)),
                         .unrotated_columns = static_cast<int>(heads.size(2) - cos_sin.size(1))},
                        heads.data_ptr(), cos_sin.const_data_ptr<float>(),
                        static_cast<float>(direction));
  }
  const Tensor rotated = heads.slice(1, 0, rotated_heads).slice(2, 0, cos_sin.size(1));
  const auto halves = rotated.to(at::kFloat).chunk(2, 2);
  const auto angles = cos_sin.unsqueeze(1).chunk(2, 2);
  const Tensor& cos = angles[0];
  const Tensor sin = angles[1] * direction;
  rotated.copy_(at::cat({halves[0] * cos - halves[1] * sin, halves[1] * cos + halves[0] * sin}, 2));
}

}  // namespace ebb
