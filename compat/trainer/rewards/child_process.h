// This header has moved to rewards/child_process.h.
#pragma once

#include "core/files.h"
#include "rewards/child_process.h"
