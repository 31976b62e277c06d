// This header has moved to trainer/assembly/layout.h.
#pragma once

#include "optim/distributed_data_parallel.h"
#include "parallel/rank_grid.h"
#include "trainer/assembly/layout.h"
#include "trainer/job_inputs.h"
