// What this header declared is now in roles/device_context.h.
#pragma once

#include "core/device.h"
#include "parallel/group.h"
#include "roles/device_context.h"

namespace ebb {

using Site [[deprecated("use DeviceContext")]] = DeviceContext;

}  // namespace ebb
