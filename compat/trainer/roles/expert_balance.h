// This header has moved to roles/expert_balance.h.
#pragma once

#include "roles/expert_balance.h"
#include "trainer/roles/role.h"
