// This header has moved to model/config_fields.h.
#pragma once

#include "core/error.h"
#include "core/json.h"
#include "model/config_fields.h"
