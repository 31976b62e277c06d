#pragma once

#include "roles/role.h"
#include "rollout/inference_copy.h"
#include "trainer/inputs/job_inputs.h"

namespace ebb {

/// How a job's ranks divide its models.
struct Layout {
  /// Refuses a layout that does not divide the ranks or some model, and names the nearest that
  /// does.
  static Layout of(const Job& job, const JobInputs& inputs, int ranks);

  /// The ranks that a job asks for if nothing else is known.
  static int least_ranks(const Job& job);

  int data_ranks() const { return ranks / (shape.tensor * shape.pipeline); }

  /// Whether the layout makes the rollout decode from a copy of the policy, which each tensor group
  /// holds whole. A trained policy that multiplies in FP8 has such a copy in any layout.
  bool needs_inference_copy() const { return InferenceCopy::is_needed(shape, fully_sharded); }

  static RankGrid grid_for(const ModelConfig& config, const RankGrid& grid) {
    return model_grid(config, grid);
  }

  static DataGroups replicas_in(const RankGrid& grid) { return replica_groups(grid); }

  int ranks = 1;
  GridShape shape;
  bool fully_sharded = false;  ///< It is false with one data-parallel rank.
};

}  // namespace ebb
