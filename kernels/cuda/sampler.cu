// Sampling as a race: each token gets an exponential time from a hash of its id, divided by its
// probability, and the earliest wins. That needs no sort and no prefix sum. Top-k and top-p become
// a least logit, found by bisection on the bits of a float.
#include "kernels/cuda/logit_row.cuh"

namespace ebb::cuda {
namespace {

/// Maps floats to integers of the same order.
__device__ uint32_t rank_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // Adding 0 turns -0 into 0.
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

/// The highest rank such that the `weight` of the tokens at or above it is `wanted` or more.
template <typename P, typename Weight>
__device__ uint32_t least_rank(const LogitRow<P>& row, float wanted, Weight weight) {
  // A 16-bit float differs from its neighbours only in a float's high bits.
  constexpr uint32_t kLowestBit = sizeof(typename P::Element) == 2 ? 1 << 13 : 1;
  uint32_t rank = 0;
  for (uint32_t bit = 1U << 31; bit >= kLowestBit; bit >>= 1) {
    float total = 0;
    row.for_each(
        [&](int, float logit) { total += rank_of(logit) >= (rank | bit) ? weight(logit) : 0; });
    if (block_reduce(total, Sum{}) >= wanted) rank |= bit;
  }
  return rank;
}

template <typename P>
__device__ uint32_t cutoff(const LogitRow<P>& row, const SampleArgs& args, float peak,
                           float scale) {
  uint32_t least = 0;
  if (args.top_k > 0 && args.top_k < row.vocab_size) {
    least = least_rank(row, args.top_k, [](float) { return 1.0F; });
  }
  if (args.top_p < 1) {
    const auto share = [=](float logit) {
      return rank_of(logit) >= least ? __expf((logit - peak) * scale) : 0;
    };
    float mass = 0;
    row.for_each([&](int, float logit) { mass += share(logit); });
    least = max(least, least_rank(row, args.top_p * block_reduce(mass, Sum{}), share));
  }
  return least;
}

template <typename P>
__global__ void __launch_bounds__(1024) sample_kernel(LogitShape shape, SampleArgs args) {
  const LogitRow<P> row(args.logits, shape);
  const float scale = shape.inverse_temperature;
  const Softmax softmax = softmax_of(row, scale);
  const uint32_t least = args.greedy ? 0 : cutoff(row, args, softmax.peak, scale);
  const RandomKey key =
      RandomKey{static_cast<uint64_t>(args.keys[blockIdx.x])}.at(args.positions[blockIdx.x]);

  float best = -INFINITY;
  int best_token = 0;
  row.for_each([&](int token, float logit) {
    if (token >= row.vocab_size || rank_of(logit) < least) return;
    float score = (logit - softmax.peak) * scale;
    if (!args.greedy) {
      const float uniform = key.at(token).uniform();
      // The time is never less than `uniform`, so most tokens have lost before the exact
      // logarithms.
      if (score - __logf(uniform) + 1e-3F < best) return;
      score -= logf(-log1pf(-uniform));
    }
    if (score > best) best = score, best_token = token;
  });
  // Ties go to the lowest id.
  const auto entry =
      static_cast<unsigned long long>(rank_of(best)) << 32 | ~static_cast<uint32_t>(best_token);
  const int token = static_cast<int>(~static_cast<uint32_t>(block_reduce(entry, Max{})));
  if (threadIdx.x != 0) return;
  args.tokens[blockIdx.x] = token;
  args.logprobs[blockIdx.x] = row.at(token) * scale - softmax.log_sum;
}

}  // namespace

void sample(Launch launch, LogitShape shape, const SampleArgs& args) {
  with_pack(launch, "sample", shape.width, {args.logits}, [&](auto pack) {
    using P = decltype(pack);
    sample_kernel<P>
        <<<shape.rows, threads_for(shape.width / P::kSize), 0, stream_of(launch)>>>(shape, args);
  });
}

}  // namespace ebb::cuda
