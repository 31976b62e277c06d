// This header has moved to core/settings/section.h.
#pragma once

#include "core/error.h"
#include "core/json.h"
#include "core/settings/section.h"
#include "trainer/config/job_tree.h"
