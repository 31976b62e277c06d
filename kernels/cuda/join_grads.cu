// Joins attention's three gradients into one of qkv. A shared prompt's keys and values were read
// through several copies, whose gradients a block sums in a fixed order, without atomics.
#include "kernels/cuda/common.cuh"

namespace ebb::cuda {
namespace {

template <typename P>
__global__ void join_grads_kernel(JoinGradsArgs args) {
  const int query_packs = args.query_width / P::kSize;
  const int kv_packs = args.kv_width / P::kSize;
  const int64_t token = blockIdx.x;
  P* out = static_cast<P*>(args.out) + token * (query_packs + 2 * kv_packs);
  for (int index = threadIdx.x; index < query_packs; index += blockDim.x) {
    out[index] = static_cast<const P*>(args.queries)[token * query_packs + index];
  }
  for (int index = threadIdx.x; index < 2 * kv_packs; index += blockDim.x) {
    const P* column =
        static_cast<const P*>(index < kv_packs ? args.keys : args.values) + index % kv_packs;
    float total[P::kSize] = {};
    for (int64_t copy = args.copy_offsets[token]; copy < args.copy_offsets[token + 1]; ++copy) {
      const P pack = column[args.copies[copy] * kv_packs];
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) total[i] += pack[i];
    }
    P sum;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) sum.set(i, total[i]);
    out[query_packs + index] = sum;
  }
}

}  // namespace

void join_grads(Launch launch, const JoinGradsArgs& args) {
  with_pack(
      launch, "join_grads", args.kv_width, {args.queries, args.keys, args.values}, [&](auto pack) {
        using P = decltype(pack);
        join_grads_kernel<P>
            <<<args.tokens, threads_for(args.query_width / P::kSize, 128), 0, stream_of(launch)>>>(
                args);
      });
}

}  // namespace ebb::cuda
