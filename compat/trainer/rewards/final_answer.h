// This header has moved to rewards/final_answer.h.
#pragma once

#include "rewards/final_answer.h"
