// This header has moved to trainer/planning/job_plan.h.
#pragma once

#include "memory/planner.h"
#include "trainer/plan/layout.h"
#include "trainer/plan/machine.h"
#include "trainer/plan/run_sizes.h"
#include "trainer/planning/job_plan.h"
