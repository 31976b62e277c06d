// Each element hashes its own index, so the values do not depend on the launch's shape.
#include "kernels/cuda/common.cuh"

namespace ebb::cuda {
namespace {

template <typename T>
__global__ void fill_normal_kernel(T* out, int64_t count, RandomKey key, float deviation) {
  const int64_t at = global_thread();
  if (at >= count) return;
  const float radius = sqrtf(-2 * logf(key.at(2 * at).uniform()));
  out[at] = static_cast<T>(deviation * radius * cospif(2 * key.at(2 * at + 1).uniform()));
}

}  // namespace

void fill_normal(Launch launch, void* out, int64_t count, RandomKey key, float deviation) {
  with_element(launch, "fill_normal", [&](auto element) {
    fill_normal_kernel<<<divide_up(count, 256), 256, 0, stream_of(launch)>>>(
        static_cast<decltype(element)*>(out), count, key, deviation);
  });
}

}  // namespace ebb::cuda
