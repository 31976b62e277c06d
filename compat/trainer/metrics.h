// This header has moved to roles/metrics.h.
#pragma once

#include "core/json.h"
#include "roles/metrics.h"
