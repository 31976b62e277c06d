#pragma once

#include "core/json.h"

namespace ebb::detail {

/// The `tools` of verl's tool config file, each with `class_name`, `config` and `tool_schema`. The
/// last may be null. A file that Ebb cannot follow is an InputError.
Json read_verl_tools(const fs::path& file);

}  // namespace ebb::detail
