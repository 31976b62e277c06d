// Routing for a mixture of experts. A counting sort takes the place of a general one, and rows are
// gathered in both directions, so nothing is added with atomics.
#include "kernels/cuda/race.cuh"
#include "kernels/cuda/routing.h"
#include "kernels/cuda/start.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kChoiceThreads = 128;
constexpr int kSortThreads = 1024;

/// An integer that orders experts by their logit, and those with the same by their index, falling.
__device__ uint64_t expert_rank(float logit, unsigned expert) {
  return uint64_t{rank_of(logit)} << 32 | ~expert;
}

/// A warp takes one token. Each round finds the best expert below that of the round before.
__global__ void choose_kernel(RoutingShape shape, bool normalized, const float* all_logits,
                              int64_t* chosen, float* weights) {
  wait_for_inputs();
  const int64_t token = global_thread() / kWarp;
  if (token >= shape.tokens) return;
  const int lane = threadIdx.x % kWarp;
  const float* logits = all_logits + token * shape.experts;
  chosen += token * shape.per_token;
  weights += token * shape.per_token;
  uint64_t last = UINT64_MAX;
  float peak = 0;
  float mass = 0;
  for (int round = 0; round < shape.per_token; ++round) {
    uint64_t best = 0;
    for (int expert = lane; expert < shape.experts; expert += kWarp) {
      const uint64_t rank = expert_rank(logits[expert], expert);
      if ((round == 0 || rank < last) && rank > best) best = rank;
    }
    last = warp_reduce(best, Max{});
    const unsigned expert = ~static_cast<unsigned>(last);
    if (round == 0) peak = logits[expert];
    mass += expf(logits[expert] - peak);
    if (lane == round % kWarp) chosen[round] = expert;
  }
  if (!normalized) {
    mass = 0;
    for (int expert = lane; expert < shape.experts; expert += kWarp) {
      mass += expf(logits[expert] - peak);
    }
    mass = warp_reduce(mass, Sum{});
  }
  for (int round = lane; round < shape.per_token; round += kWarp) {
    weights[round] = expf(logits[chosen[round]] - peak) / mass;
  }
}

/// A block places the choices of one expert, and each of its warps looks at a run of all choices.
__global__ void __launch_bounds__(kSortThreads)
    sort_kernel(int64_t count, const int64_t* chosen, int64_t* places, int64_t* counts,
                int32_t* ends) {
  __shared__ int own_of_warp[kSortThreads / kWarp];
  wait_for_inputs();
  const int lane = threadIdx.x % kWarp;
  const int warp = threadIdx.x / kWarp;
  const Range run = Range{0, count}.part(warp, kSortThreads / kWarp);
  int earlier = 0;
  int own = 0;
#pragma unroll 4
  for (int64_t i = run.begin + lane; i < run.end; i += kWarp) {
    earlier += chosen[i] < blockIdx.x ? 1 : 0;
    own += chosen[i] == blockIdx.x ? 1 : 0;
  }
  own = warp_reduce(own, Sum{});
  if (lane == 0) own_of_warp[warp] = own;
  earlier = block_reduce(earlier, Sum{});
  const int all_own = warp_reduce(own_of_warp[lane], Sum{});
  if (threadIdx.x == 0) {
    counts[blockIdx.x] = all_own;
    ends[blockIdx.x] = earlier + all_own;
  }
  int place = earlier + warp_reduce(lane < warp ? own_of_warp[lane] : 0, Sum{});
#pragma unroll 4
  for (int64_t first = run.begin; first < run.end; first += kWarp) {
    const bool is_own = first + lane < run.end && chosen[first + lane] == blockIdx.x;
    const unsigned lanes = __ballot_sync(kWholeWarp, is_own);
    if (is_own) places[first + lane] = place + __popc(lanes & ((1U << lane) - 1));
    place += __popc(lanes);
  }
}

/// A warp writes one row. Those of a token are neighbours, so they share it in the cache.
template <typename P>
__global__ void dispatch_kernel(RoutedRows routed, const P* tokens, P* rows, const P* partners,
                                float* dots) {
  wait_for_inputs();
  const int64_t choice = global_thread() / kWarp;
  if (choice >= routed.tokens * routed.per_token) return;
  const int packs = routed.width / P::kSize;
  const P* token = tokens + choice / routed.per_token * packs;
  const int64_t row = routed.places[choice] * packs;
  const float weight = routed.weights != nullptr ? routed.weights[choice] : 1;
  constexpr int kBatch = 4;  // Loads that are in flight together.
  float dot = 0;
  for (int first = threadIdx.x % kWarp; first < packs; first += kBatch * kWarp) {
    P own[kBatch] = {};
    P partner[kBatch] = {};
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
      if (first + i * kWarp >= packs) continue;
      own[i] = token[first + i * kWarp];
      if (partners != nullptr) partner[i] = partners[row + first + i * kWarp];
    }
#pragma unroll
    for (int i = 0; i < kBatch; ++i) {
#pragma unroll
      for (int j = 0; j < P::kSize; ++j) {
        dot += own[i][j] * partner[i][j];
        own[i].set(j, own[i][j] * weight);
      }
      if (first + i * kWarp < packs) rows[row + first + i * kWarp] = own[i];
    }
  }
  if (partners == nullptr) return;
  dot = warp_reduce(dot, Sum{});
  if (threadIdx.x % kWarp == 0) dots[choice] = dot;
}

/// A block takes one token.
template <typename P>
__global__ void combine_kernel(RoutedRows routed, const P* rows, P* tokens) {
  wait_for_inputs();
  const int packs = routed.width / P::kSize;
  const int64_t first = blockIdx.x * int64_t{routed.per_token};
  for (int index = threadIdx.x; index < packs; index += blockDim.x) {
    float sums[P::kSize] = {};
#pragma unroll 4
    for (int64_t choice = first; choice < first + routed.per_token; ++choice) {
      const P pack = rows[routed.places[choice] * packs + index];
      const float weight = routed.weights != nullptr ? routed.weights[choice] : 1;
#pragma unroll
      for (int i = 0; i < P::kSize; ++i) sums[i] += weight * pack[i];
    }
    P result;
#pragma unroll
    for (int i = 0; i < P::kSize; ++i) result.set(i, sums[i]);
    tokens[blockIdx.x * int64_t{packs} + index] = result;
  }
}

}  // namespace

void choose_experts(void* stream, RoutingShape shape, bool normalized, const float* logits,
                    int64_t* chosen, float* weights) {
  start_early(choose_kernel, divide_up(shape.tokens * kWarp, kChoiceThreads), kChoiceThreads,
              {Dtype::kFloat32, stream}, shape, normalized, logits, chosen, weights);
  require_started("choose_experts");
}

void sort_by_expert(void* stream, RoutingShape shape, const int64_t* chosen, int64_t* places,
                    int64_t* counts, int32_t* ends) {
  start_early(sort_kernel, shape.experts, kSortThreads, {Dtype::kFloat32, stream},
              shape.tokens * shape.per_token, chosen, places, counts, ends);
  require_started("sort_by_expert");
}

void dispatch_rows(Launch launch, RoutedRows routed, const void* tokens, void* rows,
                   const void* partners, float* dots) {
  constexpr int kThreads = 256;
  with_pack(launch, "dispatch_rows", routed.width, {tokens, rows, partners}, [&](auto pack) {
    start_early(dispatch_kernel<decltype(pack)>,
                divide_up(routed.tokens * routed.per_token * kWarp, kThreads), kThreads, launch,
                routed, tokens, rows, partners, dots);
  });
}

void combine_rows(Launch launch, RoutedRows routed, const void* rows, void* tokens) {
  with_pack(launch, "combine_rows", routed.width, {rows, tokens}, [&](auto pack) {
    using P = decltype(pack);
    start_early(combine_kernel<P>, routed.tokens, threads_for(routed.width / P::kSize, 512), launch,
                routed, rows, tokens);
  });
}

}  // namespace ebb::cuda::detail
