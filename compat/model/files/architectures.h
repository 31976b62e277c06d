// This header has moved to model/architectures/registry.h.
#pragma once

#include "model/architectures/registry.h"
#include "model/config.h"
#include "model/files/config_fields.h"
