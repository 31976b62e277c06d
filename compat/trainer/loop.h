// This header has moved to trainer/assembly/loop.h.
#pragma once

#include "trainer/assembly/loop.h"
#include "trainer/roles/role.h"
