// This header has moved to trainer/checkpoint/run_state.h.
#pragma once

#include "trainer/checkpoint/run_state.h"
#include "trainer/loop.h"
