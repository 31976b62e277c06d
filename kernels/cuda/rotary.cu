// Rotates the query and key heads where the merged matmul left them. A block takes one token.
#include <numeric>

#include "kernels/cuda/common.cuh"

namespace ebb::cuda {
namespace {

template <typename P>
__global__ void rotate_kernel(RotaryShape shape, P* heads, const float* cos_sin, float direction) {
  const int packs = shape.head_size / P::kSize;
  const int columns = shape.head_size - shape.unrotated_columns;
  const int half = columns / 2 / P::kSize;
  P* token = heads + blockIdx.x * int64_t{shape.heads} * packs;
  const float* angles = cos_sin + blockIdx.x * int64_t{columns};
  for (int index = threadIdx.x; index < shape.rotated_heads * half; index += blockDim.x) {
    const int column = index % half;
    P* pair = token + index / half * packs + column;
    P low = pair[0];
    P high = pair[half];
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) {
      const float cos = angles[column * P::kSize + i];
      const float sin = angles[(half + column) * P::kSize + i] * direction;
      const float2 rotated = rotate_pair({low[i], high[i]}, cos, sin);
      low.set(i, rotated.x);
      high.set(i, rotated.y);
    }
    pair[0] = low;
    pair[half] = high;
  }
}

}  // namespace

void rotate(Launch launch, RotaryShape shape, void* heads, const float* cos_sin, float direction) {
  const int pairs = (shape.head_size - shape.unrotated_columns) / 2;
  with_pack(launch, "rotate", std::gcd(pairs, shape.head_size), {heads}, [&](auto pack) {
    using P = decltype(pack);
    const int threads = threads_for(shape.rotated_heads * pairs / P::kSize, 256);
    rotate_kernel<<<shape.tokens, threads, 0, stream_of(launch)>>>(shape, static_cast<P*>(heads),
                                                                   cos_sin, direction);
  });
}

}  // namespace ebb::cuda
