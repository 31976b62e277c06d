#pragma once

#include "model/model.h"

namespace ebb::detail {

/// The ranks over which the offloaded weights of a frozen model are sharded. `job_grid` is the
/// job's grid, which an encoder does not use for its own passes.
///
/// These ranks all-gather the weights when they come back, so they must follow one memory plan.
/// Each pipeline stage has its own, so the group never spans stages, although every stage holds a
/// replica of an encoder.
inline const Group& frozen_shard_group(const Model& model, const RankGrid& job_grid) {
  const RankGrid& grid = job_grid.pipeline.size() > 1 ? job_grid : model.grid();
  return model.config().experts ? grid.expert_data : grid.data;
}

}  // namespace ebb::detail
