// This header has moved to roles/run_sizes.h.
#pragma once

#include "model/recompute.h"
#include "roles/run_sizes.h"
