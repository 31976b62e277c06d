#pragma once

#include "trainer/planning/job_plan.h"

namespace ebb {

/// Unless the plan fits, an InputError gives the phase, the bytes lacking, and each setting that
/// would make the job fit.
void require_fit(const JobPlan& plan, const Job& job, const JobInputs& inputs);

}  // namespace ebb
