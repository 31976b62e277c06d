// This header has moved to trainer/inputs/job_data.h.
#pragma once

#include "data/datasets/examples.h"
#include "trainer/config/job.h"
#include "trainer/inputs/job_data.h"
