// This header has moved to trainer/inputs/job_inputs.h.
#pragma once

#include "core/random.h"
#include "data/order.h"
#include "model/config.h"
#include "trainer/inputs/job_inputs.h"
#include "trainer/job_data.h"
