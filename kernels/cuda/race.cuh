#pragma once

#include "kernels/cuda/common.cuh"

/// The parts of the exponential race that sampler.cu describes.
namespace ebb::cuda::detail {

/// Maps floats to integers of the same order.
__device__ inline uint32_t rank_of(float value) {
  const uint32_t bits = __float_as_uint(value + 0.0F);  // Adding 0 turns -0 into 0.
  return bits >> 31 ? ~bits : bits | 0x80000000;
}

/// The logarithm of an exponential waiting time.
__device__ inline float log_time(RandomKey key) { return logf(-log1pf(-key.uniform())); }

/// The index with the highest score in the block. Ties go to the lowest.
__device__ inline int best_of(float score, int index) {
  const auto entry =
      static_cast<unsigned long long>(rank_of(score)) << 32 | ~static_cast<uint32_t>(index);
  return static_cast<int>(~static_cast<uint32_t>(block_reduce(entry, Max{})));
}

/// The random times of one row's tiles and tokens. Tiles use the even indices of the row's key, and
/// tokens the odd.
struct RaceTimes {
  __device__ RaceTimes(int64_t key, int64_t position, int first_token)
      : tiles(RandomKey{static_cast<uint64_t>(key)}.at(position)), tokens(tiles) {
    tiles = tiles.skip(2 * (first_token / kTileSize));
    tokens = tokens.skip(2 * first_token + 1);
  }

  __device__ float of_tile(int tile) const { return log_time(tiles.at(2 * tile)); }
  __device__ float of_token(int token) const { return log_time(tokens.at(2 * token)); }

  RandomKey tiles, tokens;
};

}  // namespace ebb::cuda::detail
