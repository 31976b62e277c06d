// This header has moved to algorithms/maths.h.
#pragma once

#include "algorithms/maths.h"
#include "core/arithmetic.h"
#include "core/device.h"
#include "trainer/rl/options.h"
