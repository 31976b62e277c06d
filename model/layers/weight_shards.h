#pragma once

#include "model/model_part.h"

namespace ebb::detail {

/// The shards of a matrix with these outputs and inputs. Ranks that hold the same rows but other
/// columns hold no copies.
inline std::vector<RowShard> weight_shards(std::vector<RowShard> outputs, Columns inputs) {
  for (RowShard& shard : outputs) {
    if (inputs.own.size() < inputs.whole) shard.copies = {};
  }
  return outputs;
}

}  // namespace ebb::detail
