// This header has moved to trainer/planning/machine.h.
#pragma once

#include "trainer/config/job.h"
#include "trainer/planning/machine.h"
#include "trainer/site.h"
