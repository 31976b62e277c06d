#pragma once

#include "kernels/cuda/hopper/fp8_scaling.cuh"
#include "kernels/cuda/hopper/matmul_terms.cuh"

/// The ways in which the persistent matmul finds its tiles and loads their operands. `next` gives
/// this block's next tile, or false. `first_block` is where a tile's inputs start, `load` starts
/// the copies of one block of them, and `mend` lets the consumers change them.
namespace ebb::cuda::detail {

constexpr int kSquarePanelBytes = kPanelColumns * kPanelRowBytes;

struct MatmulTile {
  int row, end_row;  ///< In the result. Rows from `end_row` on must not be stored.
  int column;
  int blocks;  ///< Of inputs.
  int group;
};

/// The operands of a Matmul. The weights of a tile are loaded in two halves.
template <int kTileRows, bool kTransposed>
struct MatmulOperands {
  static constexpr int kRows = kTileRows;
  static constexpr bool kFp8 = false;
  static constexpr bool kLeftTransposed = false;
  static constexpr bool kRightTransposed = kTransposed;
  static constexpr int kHalfRows = (kTransposed ? kMatmulBlockDepth : kTileColumns) / 2;

  MatmulOperands(const Matmul& matmul, bool gated)
      : terms(matmul, kRows, kHalfRows),
        group_rows(matmul.terms[0].weight.rows / matmul.groups),
        column_tiles(divide_up(matmul.outputs(), kTileColumns)),
        tile_step(gated ? kTileColumns / 2 : kTileColumns),
        half_step(gated ? matmul.outputs() / 2 : kTileColumns / 2) {}

  /// `load` is `load_panel` or `multicast_panel`, without their last arguments.
  template <typename Load>
  __device__ void load_half(const TermMaps::Block& from, const MatmulTile& tile, int half,
                            uint32_t right, Load load) const {
    const uint32_t target = right + half * kHalfRows * kPanelRowBytes;
    const int first_row = tile.group * group_rows;
    const int output = tile.column - from.first_output;
    if constexpr (kTransposed) {
#pragma unroll
      for (int panel = 0; panel < kTileColumns / kPanelColumns; ++panel) {
        load(target + panel * kSquarePanelBytes, first_row + from.first_input + half * kHalfRows,
             output + panel * kPanelColumns);
      }
    } else {
      load(target, first_row + output + half * half_step, from.first_input);
    }
  }

  __device__ TermMaps::Block first_block(const MatmulTile& /*tile*/) const { return {terms, 0}; }

  __device__ void mend(const MatmulTile& /*tile*/, int /*block*/, uint32_t /*left*/) const {}

  TermMaps terms;
  int group_rows;  ///< Of the weights.
  int column_tiles;
  int tile_step, half_step;
};

/// Two blocks take tiles with the same weights, and each loads a half for both. A band of rows goes
/// through all the weights before the next does, so that it stays in the L2 cache.
template <bool kTransposed>
struct DenseTiles : MatmulOperands<128, kTransposed> {
  static constexpr bool kPaired = true;
  static constexpr int kBandPairs = 8;

  struct Cursor {
    int index = blockIdx.x / 2;
  };

  DenseTiles(const Matmul& matmul, bool gated)
      : MatmulOperands<128, kTransposed>(matmul, gated),
        rows(matmul.rows()),
        pairs(divide_up(rows, kPairRows)) {}

  __device__ bool next(Cursor& cursor, MatmulTile& tile) const {
    if (cursor.index >= pairs * this->column_tiles) return false;
    const int first_pair = cursor.index / (kBandPairs * this->column_tiles) * kBandPairs;
    const int in_band = cursor.index - first_pair * this->column_tiles;
    const int band_pairs = min(kBandPairs, pairs - first_pair);
    const int row = (first_pair + in_band % band_pairs) * kPairRows + blockIdx.x % 2 * this->kRows;
    tile = {row, rows, in_band / band_pairs * this->tile_step, this->terms.blocks, 0};
    cursor.index += gridDim.x / 2;
    return true;
  }

  __device__ void load(const MatmulTile& tile, const TermMaps::Block& from, uint32_t left,
                       uint32_t right, Barrier full) const {
    load_panel(left, *from.x, tile.row, from.first_input, full);
    this->load_half(from, tile, blockIdx.x % 2, right, [&](uint32_t target, int row, int column) {
      multicast_panel(target, *from.weight, row, column, full);
    });
  }

  int rows;
  int pairs;
};

/// Each group of rows has its own weights. Only the device knows how many rows that is.
template <int kTileRows, bool kTransposed>
struct GroupedTiles : MatmulOperands<kTileRows, kTransposed> {
  static constexpr bool kPaired = false;

  struct Cursor {
    int index = blockIdx.x;  ///< Among the tiles from this group on.
    int group = 0;
    int first_row = 0;
  };

  GroupedTiles(const Matmul& matmul, bool gated)
      : MatmulOperands<kTileRows, kTransposed>(matmul, gated),
        groups(matmul.groups),
        ends(matmul.group_ends) {}

  __device__ bool next(Cursor& cursor, MatmulTile& tile) const {
    for (; cursor.group < groups; ++cursor.group) {
      const int end = ends[cursor.group];
      const int row_tiles = (end - cursor.first_row + kTileRows - 1U) / kTileRows;
      if (cursor.index < row_tiles * this->column_tiles) {
        tile = {cursor.first_row + cursor.index % row_tiles * kTileRows, end,
                cursor.index / row_tiles * this->tile_step, this->terms.blocks, cursor.group};
        cursor.index += gridDim.x;
        return true;
      }
      cursor.index -= row_tiles * this->column_tiles;
      cursor.first_row = end;
    }
    return false;
  }

  __device__ void load(const MatmulTile& tile, const TermMaps::Block& from, uint32_t left,
                       uint32_t right, Barrier full) const {
    load_panel(left, *from.x, tile.row, from.first_input, full);
    for (int half = 0; half < 2; ++half) {
      this->load_half(from, tile, half, right, [&](uint32_t target, int row, int column) {
        load_panel(target, *from.weight, row, column, full, /*read_once=*/kTileRows == 64);
      });
    }
  }

  int groups;
  const int32_t* ends;
};

/// Dense or grouped tiles whose first term is in FP8.
template <typename Tiles>
struct Fp8Tiles : Tiles {
  static constexpr bool kFp8 = true;

  Fp8Tiles(const Matmul& matmul, bool gated) : Tiles(matmul, gated), scaling(matmul) {}

  __device__ auto scales_of(const MatmulTile& tile) const {
    const int first = tile.group * this->group_rows + tile.column;
    return TileScales<kTileColumns, Tiles::kRows / kMmaRows>(scaling, tile.row + sum_row(), first,
                                                             first + this->half_step);
  }

  Fp8Scaling scaling;
};

/// The gradients of grouped weights. A tile sums over the rows of its group.
struct GroupedGradTiles {
  static constexpr int kRows = 128;
  static constexpr bool kFp8 = false;
  static constexpr bool kPaired = false;
  static constexpr bool kLeftTransposed = true;
  static constexpr bool kRightTransposed = true;

  struct Cursor {
    int index = blockIdx.x;
  };

  struct Block {
    __device__ void advance() { row += kMatmulBlockDepth; }

    int row;
  };

  __device__ int first_row_of(int group) const { return group > 0 ? ends[group - 1] : 0; }
  __device__ Block first_block(const MatmulTile& tile) const { return {first_row_of(tile.group)}; }

  __device__ bool next(Cursor& cursor, MatmulTile& tile) const {
    const int tiles_each = row_tiles * column_tiles;
    for (tile.blocks = 0; tile.blocks == 0; cursor.index += gridDim.x) {
      const int group = cursor.index / tiles_each;
      if (group >= groups) return false;
      const int index = cursor.index % tiles_each;
      const int blocks = (ends[group] - first_row_of(group) + kPanelColumns - 1U) / kPanelColumns;
      tile = {index / column_tiles * kRows, outputs, index % column_tiles * kTileColumns, blocks,
              group};
    }
    return true;
  }

  __device__ void load(const MatmulTile& tile, Block from, uint32_t left, uint32_t right,
                       Barrier full) const {
    const int row = from.row;
    for (int panel = 0; panel < kRows / kPanelColumns; ++panel) {
      load_panel(left + panel * kSquarePanelBytes, grad, row, tile.row + panel * kPanelColumns,
                 full);
    }
    for (int panel = 0; panel < kTileColumns / kPanelColumns; ++panel) {
      load_panel(right + panel * kSquarePanelBytes, x, row, tile.column + panel * kPanelColumns,
                 full);
    }
  }

  /// A group's last block runs on into the next group, whose gradients are replaced with zeros.
  __device__ void mend(const MatmulTile& tile, int block, uint32_t left) const {
    if (block + 1 < tile.blocks) return;
    const int own_rows = ends[tile.group] - first_row_of(tile.group) - block * kMatmulBlockDepth;
    for (int byte = own_rows * kPanelRowBytes + threadIdx.x % kWarpgroup * sizeof(uint4);
         byte < kSquarePanelBytes; byte += kWarpgroup * sizeof(uint4)) {
      *shared_pointer<uint4>(left + byte) = {};
      *shared_pointer<uint4>(left + kSquarePanelBytes + byte) = {};
    }
    fence_async_proxy();
    // Only the warpgroup whose turn it is gets here, so one barrier serves both.
    asm volatile("bar.sync 1, %0;" : : "n"(kWarpgroup) : "memory");
  }

  CUtensorMap grad, x;
  int outputs;
  int row_tiles, column_tiles;
  int groups;
  const int32_t* ends;
};

}  // namespace ebb::cuda::detail
