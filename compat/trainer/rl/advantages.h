// This header has moved to algorithms/advantages.h.
#pragma once

#include "algorithms/advantages.h"
#include "trainer/experience.h"
#include "trainer/rl/options.h"
