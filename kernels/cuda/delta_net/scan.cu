// The part of the delta rule that goes from chunk to chunk, in both directions. The value columns
// of a state never mix, so a warp keeps 16 of them in registers for a whole segment. It computes
// every matrix transposed: then the result of one matmul is the left operand of the next, and
// nothing passes through shared memory.
#include "kernels/cuda/delta_net/chunk_tiles.cuh"

namespace ebb::cuda::detail {
namespace {

constexpr int kWarps = 4;
constexpr int kBlockColumns = kWarps * kBlockSize;
constexpr int kBlocksPerHead = kDeltaHeadSize / kBlockColumns;

struct Shared {
  HeadTile queries;
  HeadTile keys;
  Tile<kBlockColumns> values;  // The backward pass has the output's gradient here.
  SquareTile inverse;
  SquareTile scores;
  ChunkGates gates;
};

/// One warp's columns of a state, or of its gradient.
class StateColumns {
 public:
  __device__ StateColumns(const DeltaLayer& layer, const DeltaChunks& chunks,
                          const DeltaScans& scans)
      : scan(scans.scans[blockIdx.x / kBlocksPerHead / layer.value_heads]),
        layer_(layer),
        chunks_(chunks),
        scans_(scans) {
    for (int source = 0; source < scan.sources; ++source) {
      for_each_pair(scan.first_source + source, [](float* own, float2& stored) {
        own[0] += stored.x;
        own[1] += stored.y;
      });
    }
  }

  __device__ void finish() {
    if (scan.target < 0) return;
    for_each_pair(scan.target, [](const float* own, float2& stored) { stored = {own[0], own[1]}; });
  }

  __device__ ChunkHeads heads_of(int chunk) const {
    return {layer_, chunks_.chunks[chunk], head()};
  }
  __device__ static int first_column() { return blockIdx.x % kBlocksPerHead * kBlockColumns; }
  __device__ static int warp() { return threadIdx.x / kWarp; }

  __device__ void load(int chunk, const ChunkHeads& heads, const ChunkRows& values) const {
    __syncthreads();  // The last chunk's readers are done.
    shared.queries.start_copy(heads.queries(chunks_.qkv));
    shared.keys.start_copy(heads.keys(chunks_.qkv));
    shared.values.start_copy(values);
    shared.inverse.start_copy({chunks_, chunk_head(chunk), 0});
    shared.scores.start_copy({chunks_, chunk_head(chunk), 1});
    shared.gates.start_copy(ChunkGates::of(chunks_, chunk_head(chunk)));
    if (scans_.chunk_states != nullptr) {
#pragma unroll
      for (int i = 0; i < kHeadBlocks; ++i) {
        saved_state(scans_, chunk_head(chunk), i, first_column() / kBlockSize + warp()) =
            transposed(blocks_[i].rounded());
      }
    }
    await_tiles();
  }

  /// What the state answers to each of the chunk's queries or keys.
  __device__ void read(const HeadTile& tile, Block (&answers)[kTokenBlocks]) const {
#pragma unroll
    for (int i = 0; i < kHeadBlocks; ++i) {
      const Operand state = blocks_[i].rounded();
#pragma unroll
      for (int t = 0; t < kTokenBlocks; ++t) answers[t].add_product(state, tile.block(t, i));
    }
  }

  __device__ void decay() {
    const float factor = shared.gates.whole_decay();
#pragma unroll
    for (Block& block : blocks_) block = Block::of([&](int i) { return block[i] * factor; });
  }

  /// Adds the outer products of one block of tokens' `values` and their rows of `tile`.
  __device__ void write(const HeadTile& tile, int token_block, const Block& values) {
    const Operand rounded = values.rounded();
#pragma unroll
    for (int i = 0; i < kHeadBlocks; ++i) {
      blocks_[i].add_product(rounded, tile.transposed_block(token_block, i));
    }
  }

  const DeltaScan scan;
  Shared& shared = shared_memory<Shared>();

 private:
  __device__ int head() const { return blockIdx.x / kBlocksPerHead % layer_.value_heads; }
  __device__ int64_t chunk_head(int chunk) const {
    return int64_t{chunk} * layer_.value_heads + head();
  }

  template <typename Visit>
  __device__ void for_each_pair(int64_t slot, Visit visit) {
    float* rows = scans_.states + ((slot * layer_.value_heads + head()) * kDeltaHeadSize +
                                   first_column() + warp() * kBlockSize) *
                                      kDeltaHeadSize;
#pragma unroll
    for (int block = 0; block < kHeadBlocks; ++block) {
#pragma unroll
      for (int i = 0; i < Block::kElements; i += 2) {
        float* pair = rows + Block::row(i) * kDeltaHeadSize + block * kBlockSize + Block::column(i);
        visit(&blocks_[block].at[i], *reinterpret_cast<float2*>(pair));
      }
    }
  }

  const DeltaLayer& layer_;
  const DeltaChunks& chunks_;
  const DeltaScans& scans_;
  Block blocks_[kHeadBlocks];
};

__global__ void __launch_bounds__(kWarps* kWarp, 3)
    scan_kernel(DeltaLayer layer, DeltaChunks chunks, DeltaScans scans) {
  StateColumns state(layer, chunks, scans);
  const Shared& shared = state.shared;
  const ChunkGates& gates = shared.gates;
  for (int chunk = state.scan.first_chunk; chunk < state.scan.first_chunk + state.scan.chunks;
       ++chunk) {
    const ChunkHeads heads = state.heads_of(chunk);
    state.load(chunk, heads, heads.values(chunks.qkv, state.first_column()));

    Block recalled[kTokenBlocks];
    state.read(shared.keys, recalled);
    Operand errors[kTokenBlocks];
#pragma unroll
    for (int t = 0; t < kTokenBlocks; ++t) {
      const Block values = Block::widened(shared.values.transposed_block(t, state.warp()));
      const Block known = recalled[t].scaled(gates.decay_from_start + t * kBlockSize);
      errors[t] = Block::of([&](int i) { return values[i] - known[i]; })
                      .scaled(gates.beta + t * kBlockSize)
                      .rounded();
    }

    Block outputs[kTokenBlocks];
    state.read(shared.queries, outputs);
    state.decay();
    Operand updates[kTokenBlocks];
#pragma unroll
    for (int t = 0; t < kTokenBlocks; ++t) {
      Block update;
#pragma unroll
      for (int j = 0; j <= t; ++j) update.add_product(errors[j], shared.inverse.block(t, j));
      updates[t] = update.rounded();
      Block output = outputs[t].scaled(gates.decay_from_start + t * kBlockSize);
#pragma unroll
      for (int j = 0; j <= t; ++j) output.add_product(updates[j], shared.scores.block(t, j));
      heads.outputs(scans.out, state.first_column())
          .store(t, state.warp(), transposed(output.rounded()));
      if (scans.updates != nullptr) {
        heads.outputs(scans.updates, state.first_column())
            .store(t, state.warp(), transposed(updates[t]));
      }
      state.write(shared.keys, t, update.scaled(gates.decay_to_end + t * kBlockSize));
    }
  }
  state.finish();
}

/// `scans.updates` gets the gradient of the errors, which T turns into the updates.
__global__ void __launch_bounds__(kWarps* kWarp, 3)
    scan_backward_kernel(DeltaLayer layer, DeltaChunks chunks, DeltaScans scans) {
  StateColumns grad(layer, chunks, scans);
  const Shared& shared = grad.shared;
  const ChunkGates& gates = shared.gates;
  for (int chunk = grad.scan.first_chunk + grad.scan.chunks - 1; chunk >= grad.scan.first_chunk;
       --chunk) {
    const ChunkHeads heads = grad.heads_of(chunk);
    grad.load(chunk, heads, heads.outputs(scans.out, grad.first_column()));

    Block through_state[kTokenBlocks];
    grad.read(shared.keys, through_state);
    grad.decay();
    Operand of_outputs[kTokenBlocks];
    Operand of_updates[kTokenBlocks];
#pragma unroll
    for (int t = kTokenBlocks - 1; t >= 0; --t) {
      const float* decay = gates.decay_from_start + t * kBlockSize;
      of_outputs[t] = shared.values.transposed_block(t, grad.warp());
      grad.write(shared.queries, t, Block::widened(of_outputs[t]).scaled(decay));
      Block of_update = through_state[t].scaled(gates.decay_to_end + t * kBlockSize);
#pragma unroll
      for (int i = t; i < kTokenBlocks; ++i) {
        of_update.add_product(of_outputs[i], shared.scores.transposed_block(i, t));
      }
      of_updates[t] = of_update.rounded();
      Block of_error;
#pragma unroll
      for (int i = t; i < kTokenBlocks; ++i) {
        of_error.add_product(of_updates[i], shared.inverse.transposed_block(i, t));
      }
      heads.outputs(scans.updates, grad.first_column())
          .store(t, grad.warp(), transposed(of_error.rounded()));
      const Block of_known = of_error.scaled(gates.beta + t * kBlockSize).scaled(decay);
      grad.write(shared.keys, t, Block::of([&](int i) { return -of_known[i]; }));
    }
  }
  grad.finish();
}

int64_t blocks_for(const DeltaLayer& layer, const DeltaScans& scans) {
  return int64_t{scans.count} * layer.value_heads * kBlocksPerHead;
}

}  // namespace

void delta_scan(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                const DeltaScans& scans) {
  start_with_shared<Shared>(scan_kernel, "delta_scan", blocks_for(layer, scans), kWarps, stream,
                            layer, chunks, scans);
}

void delta_scan_backward(void* stream, const DeltaLayer& layer, const DeltaChunks& chunks,
                         const DeltaScans& scans) {
  start_with_shared<Shared>(scan_backward_kernel, "delta_scan_backward", blocks_for(layer, scans),
                            kWarps, stream, layer, chunks, scans);
}

}  // namespace ebb::cuda::detail
