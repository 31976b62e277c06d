#pragma once

#include "trainer/planning/job_plan.h"

namespace ebb::detail {

/// A change of settings with which a job fits.
struct Remedy {
  std::string settings;
  double step_seconds;
};

/// The single changes that make a job fit, and the pairs of those that are too little alone. Of
/// changes that differ only in degree, the mildest that is enough is given.
std::vector<Remedy> find_remedies(const Job& job, const JobInputs& inputs, const Machine& machine);

}  // namespace ebb::detail
