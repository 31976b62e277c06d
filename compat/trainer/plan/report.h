// This header has moved to trainer/planning/report.h.
#pragma once

#include "core/json.h"
#include "trainer/plan/job_plan.h"
#include "trainer/planning/report.h"
