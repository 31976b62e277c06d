// This header has moved to trainer/planning/refusal.h.
#pragma once

#include "trainer/plan/job_plan.h"
#include "trainer/planning/refusal.h"
