// This header has moved to model/naming.h.
#pragma once

#include "model/config.h"
#include "model/naming.h"
