// The sampler of sampler.cu, without stored logits. Its first race needs only the probability mass
// of each tile of tokens, which the head's matmul gives from its registers. The logits of the tile
// that wins are then computed again.
#include "kernels/cuda/hopper/head.cuh"
#include "kernels/cuda/race.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kThreads = kTileSize * kWarp;
constexpr int kTilesEach = kTileColumns / kTileSize;

struct Arguments {
  __device__ float* log_masses(int64_t row) const {
    return args.log_masses + row * ((weight.rows + kTileColumns - 1) / kTileColumns * kTilesEach);
  }

  HeadSampleArgs args;
  Matrix hidden, weight;
};

struct SumTiles : PlainEpilogue {
  __device__ RoundedTile reduce(TileSums& sums, int row, const MatmulTile& tile) const {
    hide_columns_from(static_cast<int>(all.weight.rows) - tile.column, sums);
    const float scale = all.args.inverse_temperature / kLn2;
#pragma unroll
    for (int half = 0; half < 2; ++half, row += 8) {
      const float peak = highest_in_row(sums, half) * scale;
      float masses[kTilesEach] = {};
#pragma unroll
      for (int i = 0; i < sums.kCount; ++i) {
        if (sums.half_of(i) != half) continue;
        masses[sums.offset_of(i) / kTileSize] += power_of_two(fmaf(sums[i], scale, -peak));
      }
#pragma unroll
      for (int index = 0; index < kTilesEach; ++index) {
        const float log_mass = (peak + __log2f(row_reduce(masses[index], Sum{}))) * kLn2;
        if (threadIdx.x % 4 == index % 4 && row < tile.end_row) {
          all.log_masses(row)[tile.column / kTileSize + index] = log_mass;
        }
      }
    }
    return {};
  }

  Arguments all;
};

/// A block takes one row.
__global__ void __launch_bounds__(kThreads, 2) race_kernel(Arguments all) {
  wait_for_inputs();
  const HeadSampleArgs& args = all.args;
  const int vocab_size = static_cast<int>(all.weight.rows);
  const RaceTimes times(args.keys[blockIdx.x], args.positions[blockIdx.x], /*first_token=*/0);
  const float* log_masses = all.log_masses(blockIdx.x);
  float best = -INFINITY;
  int best_tile = 0;
  float peak = kNoLogit;
  for (int tile = threadIdx.x; tile * kTileSize < vocab_size; tile += kThreads) {
    const float score = log_masses[tile] - times.of_tile(tile);
    if (score > best) best = score, best_tile = tile;
    peak = fmaxf(peak, log_masses[tile]);
  }
  const int own = best_of(best, best_tile) * kTileSize + threadIdx.x / kWarp;
  const float logit = logit_of(all.hidden, blockIdx.x, all.weight, min(own, vocab_size - 1)) *
                      args.inverse_temperature;
  peak = block_reduce(peak, Max{});
  float mass = 0;
  for (int tile = threadIdx.x; tile * kTileSize < vocab_size; tile += kThreads) {
    mass += __expf(log_masses[tile] - peak);
  }
  mass = block_reduce(mass, Sum{});
  const int winner = best_of(own < vocab_size ? logit - times.of_token(own) : -INFINITY, own);
  if (own != winner || threadIdx.x % kWarp != 0) return;
  args.tokens[blockIdx.x] =
      min(own, vocab_size - 1);  // Logits that are not numbers have no winner.
  // The logit was added up in another order than its tile's mass, and may exceed that by rounding.
  const float logprob = logit - peak - logf(mass);
  args.logprobs[blockIdx.x] = logprob > 0 ? 0 : logprob;
}

}  // namespace

void sample_head(void* stream, const Matmul& matmul, const HeadSampleArgs& args) {
  const Arguments all{args, matmul.terms[0].x, matmul.terms[0].weight};
  start_persistent(stream, "sample_head", DenseTiles<false>(matmul, /*gated=*/false),
                   SumTiles{{}, all});
  start_early(race_kernel, matmul.rows(), kThreads, {Dtype::kFloat32, stream}, all);
  require_started("sample_head");
}

}  // namespace ebb::cuda::detail
