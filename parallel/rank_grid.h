#pragma once

#include "parallel/group.h"

namespace ebb {

/// Ranks = data x tensor x pipeline, and `expert` divides data.
struct GridShape {
  int tensor = 1;
  int pipeline = 1;
  int expert = 1;
};

/// A rank's groups. Tensor ranks are neighbours, since they talk most, and stages lie furthest
/// apart. The default is one rank alone.
struct RankGrid {
  /// All the ranks of `world` call this together.
  static RankGrid over(const Group& world, GridShape shape);

  bool splits_model() const { return tensor.size() * pipeline.size() * expert.size() > 1; }
  bool is_first_stage() const { return pipeline.rank() == 0; }
  bool is_last_stage() const { return pipeline.rank() == pipeline.size() - 1; }

  /// Of the ranks that compute one result together, just one reports it.
  bool reports() const { return is_last_stage() && tensor.rank() == 0; }

  Group world;
  Group data;  ///< The ranks that hold the same dense parameters.
  Group tensor;
  Group pipeline;
  Group expert;       ///< The ranks that hold all the experts between them.
  Group expert_data;  ///< The ranks that hold the same experts.
};

}  // namespace ebb
