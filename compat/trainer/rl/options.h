// This header has moved to algorithms/options.h.
#pragma once

#include "algorithms/options.h"
