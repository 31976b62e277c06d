// This header has moved to rewards/regex.h.
#pragma once

#include "rewards/regex.h"
