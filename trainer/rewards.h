#pragma once

#include "trainer/experience.h"
#include "trainer/roles.h"

namespace ebb {

class Reward {
 public:
  virtual ~Reward() = default;

  /// One unweighted score per sample, on the host. One that is not finite is an error.
  virtual Tensor score(const Experience& experience, const WorkDivision& division) const = 0;
};

/// One entry of the job's `rewards`. A model is loaded, and handed to the phase runner.
std::unique_ptr<Reward> make_reward(size_t index, const JobInputs& inputs, const Stage& stage);

}  // namespace ebb
