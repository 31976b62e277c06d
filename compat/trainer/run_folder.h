// This header has moved to trainer/run/run_folder.h.
#pragma once

#include "trainer/config/job.h"
#include "trainer/run/run_folder.h"
