#pragma once

#include <cstdint>

#include "core/files.h"

namespace ebb {

int64_t host_page_bytes();

/// Fresh anonymous memory, in huge pages where the system has them. Free it with `munmap`.
void* map_host_memory(int64_t bytes, int protection);

/// What this machine can still give, within the limits of this process's control group.
/// `root` is where `proc` and `sys` are mounted.
int64_t available_host_bytes(const fs::path& root = "/");

}  // namespace ebb
