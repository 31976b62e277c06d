#pragma once

#include <map>

#include "model/config.h"
#include "model/cost.h"
#include "model/slice.h"
#include "parallel/rank_grid.h"

namespace ebb {

/// The rows that this rank holds of a layer of the whole model.
struct RowShard {
  std::string layer;
  int64_t whole_rows = 0;
  Range rows;
  Group copies;  ///< The ranks of one replica that hold the same rows.
  bool across_stages = false;
};

using Band [[deprecated("use RowShard")]] = RowShard;

/// The columns that this rank holds of a matrix.
struct Columns {
  int64_t whole = 0;
  Range own{0, whole};
};

/// This rank's part of a model, to which layers add their parameters. On one rank it is the whole.
class ModelPart {
 public:
  ModelPart(ModelConfig config, at::TensorOptions options, RankGrid grid)
      : config(std::move(config)), grid(std::move(grid)), parameters(options) {}

  /// Every tensor rank holds all the rows.
  RowShard copied(const std::string& layer, int64_t rows) const {
    return {layer, rows, {0, rows}, grid.tensor};
  }

  /// Each tensor rank holds an equal share of the rows.
  RowShard divided(const std::string& layer, int64_t rows) const {
    return {layer, rows, grid.tensor.shard(rows)};
  }

  /// Adds a parameter that stacks the shards, padded with zeros to `least_rows`. Without columns it
  /// is a vector.
  Parameter& add(const std::string& name, const std::string& suffix,
                 const std::vector<RowShard>& shards, std::optional<Columns> columns = std::nullopt,
                 bool expert = false, int64_t least_rows = 0);

  /// Adds a frozen matrix that holds FP8 codes, and after it the scales of its rows.
  Parameter& add_in_fp8(const std::string& name, const std::vector<RowShard>& shards,
                        Columns columns, bool expert);

  /// States the cost of the layer `name`. That of a layer outside the blocks is not recorded.
  void add_cost(const std::string& name, const LayerCost& cost);

  /// The bytes of one value of an activation, and of one token's hidden state on this tensor rank.
  int64_t element_bytes() const;
  int64_t hidden_bytes() const { return config.hidden_size * element_bytes() / grid.tensor.size(); }

  /// This pipeline stage's layers. Where they do not divide evenly, the last stage, with the head,
  /// has fewer.
  Range own_layers() const;

  /// The sizes of this rank's tensors, as if it were a small model.
  ModelConfig own_shape() const;

  const ModelConfig config;
  const RankGrid grid;
  ParameterSet parameters;
  std::vector<Slice> slices;
  bool adapters_on = true;
  std::map<int64_t, std::vector<LayerCost>> block_costs;  ///< By block.
  std::map<int64_t, LayerCache> caches;                   ///< By block.
  std::vector<Fp8Matmul> fp8_matmuls;

 private:
  /// Adds a slice for each shard, and returns their rows in all.
  int64_t add_slices(const std::string& suffix, const std::vector<RowShard>& shards,
                     std::optional<Columns> columns);
};

}  // namespace ebb
