// This header has moved to trainer/checkpoint/resume.h.
#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/resume.h"
#include "trainer/plan/job_plan.h"
#include "trainer/roles/run_context.h"
