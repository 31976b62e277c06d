// What this header declared is now in roles/trajectory_batch.h.
#pragma once

#include "core/arithmetic.h"
#include "data/batching.h"
#include "model/model.h"
#include "parallel/group.h"
#include "roles/microbatch.h"
#include "roles/trajectory_batch.h"

namespace ebb {

/// A TrajectoryBatch whose loss mask also has its former name.
struct [[deprecated("use TrajectoryBatch")]] Experience : TrajectoryBatch {
  Experience() = default;
  Experience(const Experience& other) : TrajectoryBatch(other) {}
  Experience& operator=(const Experience& other) {
    if (this != &other) TrajectoryBatch::operator=(other);
    return *this;
  }

  std::vector<bool>& counted = loss_mask;
};

}  // namespace ebb
