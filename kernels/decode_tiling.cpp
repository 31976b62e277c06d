#include "kernels/decode_tiling.h"

#include <cmath>
#include <map>

#include "kernels/cuda/decode_shared_memory.h"

namespace ebb::detail {

namespace {

using cuda::detail::DecodeSharedMemory;
using cuda::detail::DecodeTiling;

// A block takes all of a multiprocessor's shared memory, or half, so that another fits beside it.
constexpr int kWholeBytes = 227 * 1024;
constexpr int kHalfBytes = 113 * 1024;

/// A model of the kernel's time in microseconds. Its constants are fitted to an H100's timings of
/// the kind that `ebb_hopper_benchmark --all-tilings` prints.
double expected_time(DecodeShape shape, DecodeTiling tiling, int multiprocessors) {
  const DecodeSharedMemory shared(tiling, shape.rows);
  const int64_t row_tiles = divide_up(shape.rows, tiling.rows);
  const int64_t count = row_tiles * divide_up(shape.outputs, tiling.columns) * tiling.splits;
  // A cluster must lie within a group of about 16 multiprocessors, and one group is smaller.
  const int64_t slots = tiling.splits <= 2 ? multiprocessors
                                           : std::max(multiprocessors / 16 - 1, 1) *
                                                 (16 / tiling.splits) * tiling.splits;
  const bool pairs_up = shared.bytes <= kHalfBytes && tiling.rows <= 128;
  const int64_t together = pairs_up && count > slots ? 2 : 1;
  const int64_t waves = divide_up(count, slots * together);
  const int64_t blocks = divide_up(shape.blocks, tiling.splits);
  const bool streams = blocks > tiling.stages;

  const double tile_width = tiling.columns / 128.0;
  const double multiplying =
      0.1 * together * (tiling.rows / 64.0) * std::max(tile_width, 0.25 + tile_width / 2);
  const double step = std::max({0.14, multiplying, streams ? 1.3 / tiling.stages : 0});
  const double sums = together * tile_width * shared.x_rows / 128;
  const double finishing = 0.17 + (tiling.splits > 1 ? 0.32 + 3.2 * sums + 2.3 * tile_width : 0);

  const double megabytes = 1e-6 * DecodeSharedMemory::kRowBytes;  // Of one block of one output.
  const double in_flight =
      megabytes * std::min(count, slots * together) * tiling.stages * tiling.columns / row_tiles;
  const double reading = megabytes * shape.blocks * shape.outputs / 5.6 *
                         (1 + 0.33 * std::log2(row_tiles)) * (streams ? 1 + 0.22 / in_flight : 1);
  return waves * (blocks * step + finishing) + reading;
}

}  // namespace

std::vector<DecodeTiling> decode_tilings(DecodeShape shape) {
  std::vector<DecodeTiling> all;
  const auto add = [&](int rows, int columns, int splits, int budget) {
    const int64_t needed = std::clamp<int64_t>(divide_up(shape.blocks, splits), 2, 32);
    DecodeTiling tiling{rows, columns, splits, static_cast<int>(needed)};
    while (tiling.stages > 1 && DecodeSharedMemory(tiling, shape.rows).bytes > budget)
      --tiling.stages;
    const int bytes = DecodeSharedMemory(tiling, shape.rows).bytes;
    if (tiling.stages >= std::min<int64_t>(needed, 3) &&
        (budget == kHalfBytes || bytes > kHalfBytes)) {
      all.push_back(tiling);
    }
  };
  for (int rows = 64; rows <= std::min<int64_t>(round_up(shape.rows, 64), 256); rows += 64) {
    for (int columns = 16; columns <= (rows == 256 ? 144 : 192); columns += 16) {
      const int64_t most_splits =
          shape.gated || !shape.splits ? 1 : std::min<int64_t>({8, shape.blocks, columns / 8});
      for (int splits = 1; splits <= most_splits; ++splits) {
        for (const int budget : {kHalfBytes, kWholeBytes}) add(rows, columns, splits, budget);
      }
    }
  }
  return all;
}

DecodeTiling choose_decode_tiling(DecodeShape shape, int multiprocessors) {
  thread_local std::map<std::pair<DecodeShape, int>, DecodeTiling> chosen;
  const auto [entry, is_new] = chosen.try_emplace({shape, multiprocessors});
  if (is_new) {
    entry->second = std::ranges::min(decode_tilings(shape), {}, [&](DecodeTiling tiling) {
      return expected_time(shape, tiling, multiprocessors);
    });
  }
  return entry->second;
}

}  // namespace ebb::detail
