// Sampling by the Gumbel-max trick, as an exponential race: each candidate gets an exponential time
// from a hash of its index, divided by its probability, and the earliest wins. That needs no sort
// and no prefix sum. The race first picks a tile of neighbouring tokens, and then a token of that
// tile, so a row is read once and few indices are hashed.
//
// Top-k and top-p become a least logit, found by radix select. The first pass notes each tile's
// largest logit, and the later passes read only the tiles that can hold a token that is kept.
#include <cub/block/block_scan.cuh>

#include "kernels/cuda/logit_row.cuh"
#include "kernels/cuda/race.cuh"

namespace ebb::cuda {
namespace {

using namespace detail;

constexpr int kThreads = 512;
constexpr int kDigitBits = 11;
constexpr int kBins = 1 << kDigitBits;
constexpr int kTileSlots = 12 * kThreads;
constexpr int kFewTiles = 8;

/// Top-p adds probabilities in fixed point, where the order does not matter. This is the weight of
/// the likeliest token.
constexpr float kPeakWeight = 0x1p31F;

/// Ids without a token read as kNoLogit.
template <typename P>
__device__ void load_tile(const LogitRow<P>& row, int tile, float (&logits)[kTileSize]) {
#pragma unroll
  for (int i = 0; i < kTileSize; i += P::kSize) {
    const int first = tile * kTileSize + i;
    const P pack = first < row.vocab_size ? row.packs[first / P::kSize] : P{};
#pragma unroll
    for (int j = 0; j < P::kSize; ++j) {
      logits[i + j] = first + j < row.vocab_size ? pack[j] : kNoLogit;
    }
  }
}

/// A row, with the largest logit of each tile in shared memory. Where a vocabulary has more tiles
/// than slots, a slot holds the largest of several. A thread touches only its own tiles' slots.
template <typename P>
struct IndexedRow {
  LogitRow<P> row;
  float* slots;

  __device__ void note(int tile, float highest) const {
    float& slot = slots[tile % kTileSlots];
    slot = tile < kTileSlots ? highest : fmaxf(slot, highest);
  }

  __device__ bool may_reach(int tile, uint32_t least) const {
    return tile * kTileSize < row.vocab_size && rank_of(slots[tile % kTileSlots]) >= least;
  }

  /// Calls `visit(largest_logit)` for each of this thread's slots.
  template <typename Visit>
  __device__ void for_each_slot(Visit visit) const {
    for (int slot = threadIdx.x; slot < kTileSlots && slot * kTileSize < row.vocab_size;
         slot += kThreads) {
      visit(slots[slot]);
    }
  }

  /// Calls `visit(tile, logits)` for each of this thread's tiles that may reach the rank `least`.
  template <typename Visit>
  __device__ void for_each_tile(uint32_t least, Visit visit) const {
    for (int tile = threadIdx.x; tile * kTileSize < row.vocab_size; tile += kThreads) {
      if (!may_reach(tile, least)) continue;
      float logits[kTileSize];
      load_tile(row, tile, logits);
      visit(tile, logits);
    }
  }

  /// Calls `visit(logit)` in some thread for each token of the tiles that may reach the rank
  /// `least`. A warp that has few such tiles takes them in turn, with a lane for each token.
  template <typename Visit>
  __device__ void for_each_token(uint32_t least, Visit visit) const {
    static_assert(kTileSize == kWarp);
    const int lane = threadIdx.x % kWarp;
    for (int first = threadIdx.x - lane; first * kTileSize < row.vocab_size; first += kThreads) {
      const bool needed = may_reach(first + lane, least);
      unsigned tiles = __ballot_sync(kWholeWarp, needed);
      if (__popc(tiles) <= kFewTiles) {
        for (; tiles != 0; tiles &= tiles - 1) {
          const int token = (first + __ffs(tiles) - 1) * kTileSize + lane;
          if (token < row.vocab_size) visit(row.at(token));
        }
      } else if (needed) {
        float logits[kTileSize];
        load_tile(row, first + lane, logits);
#pragma unroll
        for (int i = 0; i < kTileSize; ++i) visit(logits[i]);
      }
    }
  }
};

/// A block's histogram of 64-bit sums. Shared memory has fast atomics only for 32 bits.
struct Histogram {
  struct Crossing {
    int bin;
    uint64_t weight_above;
  };

  __device__ void clear() {
    for (int bin = threadIdx.x; bin < kBins; bin += kThreads) low[bin] = high[bin] = 0;
    if (threadIdx.x == 0) crossing = {-1, 0};
    __syncthreads();
  }

  __device__ void add(int bin, uint32_t weight) {
    if (atomicAdd(&low[bin], weight) > ~weight) atomicAdd(&high[bin], 1);
  }

  /// The bin at which the sum from the top reaches `wanted`, or -1 if it never does.
  __device__ Crossing find(uint64_t wanted) {
    constexpr int kBinsEach = kBins / kThreads;
    __syncthreads();
    const int top = kBins - 1 - threadIdx.x * kBinsEach;
    uint64_t weights[kBinsEach];
    uint64_t above[kBinsEach];
    for (int i = 0; i < kBinsEach; ++i) weights[i] = uint64_t{high[top - i]} << 32 | low[top - i];
    Scan(scan).ExclusiveSum(weights, above);
    for (int i = 0; i < kBinsEach; ++i) {
      if (above[i] < wanted && wanted <= above[i] + weights[i]) crossing = {top - i, above[i]};
    }
    __syncthreads();
    const Crossing found = crossing;
    __syncthreads();
    return found;
  }

  using Scan = cub::BlockScan<uint64_t, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  uint32_t low[kBins];
  uint32_t high[kBins];
  Scan::TempStorage scan;
  Crossing crossing;
};

/// The highest rank from `least` to `most` such that the `weight` of the logits at or above it is
/// `wanted` or more, or `least` if there is none. `for_each(least, visit)` must visit at least this
/// thread's logits from that rank on. Each round narrows the range to one bin of a histogram.
template <typename T, typename ForEach, typename Weight>
__device__ uint32_t radix_select(Histogram& histogram, uint32_t least, uint32_t most,
                                 uint64_t wanted, ForEach for_each, Weight weight) {
  // A 16-bit float differs from its neighbours only in a float's high bits.
  constexpr int kLowestBit = sizeof(T) == 4 ? 0 : std::is_same_v<T, __half> ? 13 : 16;
  least = min(least, most) >> kLowestBit << kLowestBit;
  uint32_t range = most - least;
  while (range >> kLowestBit > 0) {
    const int shift = max(kLowestBit, 32 - __clz(range) - kDigitBits);
    histogram.clear();
    for_each(least, [&](float logit) {
      const uint32_t offset = rank_of(logit) - least;  // It wraps for lower ranks.
      if (offset <= range) histogram.add(offset >> shift, weight(logit));
    });
    const auto [bin, weight_above] = histogram.find(wanted);
    if (bin < 0) break;
    const uint32_t skipped = static_cast<uint32_t>(bin) << shift;
    least += skipped;
    range = min(range - skipped, (1U << shift) - 1);
    wanted -= weight_above;
  }
  return least;
}

/// The least rank that top-k and then top-p keep. `mass` is the row's, relative to its `peak`.
template <typename P>
__device__ uint32_t cutoff(const IndexedRow<P>& indexed, const SampleArgs& args, float peak,
                           float mass, float scale) {
  using T = typename P::Element;
  __shared__ Histogram histogram;
  const int vocab_size = indexed.row.vocab_size;
  const uint32_t most = rank_of(peak);
  const auto slots = [&](uint32_t, auto visit) { indexed.for_each_slot(visit); };
  const auto tokens = [&](uint32_t from, auto visit) { indexed.for_each_token(from, visit); };
  const auto share = [=](float logit) { return __expf((logit - peak) * scale); };
  uint32_t least = 0;
  if (args.top_k > 0 && args.top_k < vocab_size) {
    const auto one = [](float) { return 1U; };
    // Each slot's logit is another token's, so the k-th largest token is at least the k-th of them.
    least = radix_select<T>(histogram, least, most, args.top_k, slots, one);
    least = radix_select<T>(histogram, least, most, args.top_k, tokens, one);
    if (args.top_p >= 1) return least;
    mass = 0;
    tokens(least, [&](float logit) { mass += rank_of(logit) >= least ? share(logit) : 0; });
    mass = block_reduce(mass, Sum{});
  }
  if (args.top_p >= 1) return least;
  // Tokens that each have less than (1 - p) / vocab_size of the mass have less than 1 - p together.
  least = max(least, rank_of(peak + logf((1 - args.top_p) * mass / vocab_size) / scale));
  return radix_select<T>(histogram, least, most,
                         __float2ull_ru(fmaxf(args.top_p * mass * kPeakWeight, 1)), tokens,
                         [&](float logit) { return __float2uint_rn(share(logit) * kPeakWeight); });
}

__device__ float highest_of(const float (&logits)[kTileSize]) {
  float highest = kNoLogit;
  for (const float logit : logits) highest = fmaxf(highest, logit);
  return highest;
}

/// The sum of exp((logit - highest) * scale) over a tile's logits from the rank `least` on.
__device__ float kept_mass(const float (&logits)[kTileSize], uint32_t least, float highest,
                           float scale) {
  float mass = 0;
#pragma unroll
  for (int i = 0; i < kTileSize; ++i) {
    mass += rank_of(logits[i]) >= least ? __expf((logits[i] - highest) * scale) : 0;
  }
  return mass;
}

template <typename P, bool kTruncates>
__global__ void __launch_bounds__(kThreads, 2) sample_kernel(LogitShape shape, SampleArgs args) {
  __shared__ float slots[kTruncates ? kTileSlots : 1];
  const LogitRow<P> row(args.logits, shape);
  const IndexedRow<P> indexed{row, slots};
  const float scale = shape.inverse_temperature;
  const RaceTimes times(args.keys[blockIdx.x], args.positions[blockIdx.x], args.first_token);

  float best = -INFINITY;
  int best_tile = 0;
  const auto race = [&](int tile, float highest, float kept) {
    const float score = args.greedy ? highest : highest * scale + logf(kept) - times.of_tile(tile);
    if (score > best) best = score, best_tile = tile;
  };

  float peak = kNoLogit;
  float mass = 0;  // Of all tokens, relative to the peak.
  for (int tile = threadIdx.x; tile * kTileSize < row.vocab_size; tile += kThreads) {
    float logits[kTileSize];
    load_tile(row, tile, logits);
    const float highest = highest_of(logits);
    const float all = kept_mass(logits, 0, highest, scale);
    const float fall = __expf(-fabsf(peak - highest) * scale);
    mass = highest > peak ? mass * fall + all : mass + all * fall;
    peak = fmaxf(peak, highest);
    if constexpr (kTruncates) {
      indexed.note(tile, highest);
    } else {
      race(tile, highest, all);
    }
  }
  const float row_peak = block_reduce(peak, Max{});
  const float row_mass = block_reduce(mass * __expf((peak - row_peak) * scale), Sum{});

  uint32_t least = 0;
  if constexpr (kTruncates) {
    least = cutoff(indexed, args, row_peak, row_mass, scale);
    indexed.for_each_tile(least, [&](int tile, const float (&logits)[kTileSize]) {
      const float highest = highest_of(logits);
      race(tile, highest, kept_mass(logits, least, highest, scale));
    });
  }

  const int winning_tile = best_of(best, best_tile);
  if (threadIdx.x == winning_tile % kThreads) args.leads[blockIdx.x] = best;
  int token = winning_tile * kTileSize + threadIdx.x;
  const bool runs =
      threadIdx.x < kTileSize && token < row.vocab_size && rank_of(row.at(token)) >= least;
  const float logit = runs ? row.at(token) : -INFINITY;
  token = best_of(args.greedy || !runs ? logit : logit * scale - times.of_token(token), token);
  if (threadIdx.x != 0) return;
  token = min(token, row.vocab_size - 1);  // Logits that are not numbers have no winner.
  args.tokens[blockIdx.x] = token;
  args.logprobs[blockIdx.x] = (row.at(token) - row_peak) * scale - logf(row_mass);
}

}  // namespace

void sample(Launch launch, LogitShape shape, const SampleArgs& args) {
  with_pack(launch, "sample", shape.width, {args.logits}, [&](auto pack) {
    using P = decltype(pack);
    const bool truncates = !args.greedy && (args.top_k > 0 || args.top_p < 1);
    const auto kernel = truncates ? sample_kernel<P, true> : sample_kernel<P, false>;
    kernel<<<shape.rows, kThreads, 0, stream_of(launch)>>>(shape, args);
  });
}

}  // namespace ebb::cuda
