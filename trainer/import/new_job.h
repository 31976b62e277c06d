#pragma once

#include <string>

#include "core/files.h"

namespace ebb::detail {

/// `ebb init`: writes a short commented job for `algorithm` to a new file.
void init_job(const fs::path& file, const std::string& algorithm);

/// Throws an InputError if something has the name `file`.
void require_new_file(const fs::path& file);

/// Writes a file that must not exist yet.
void write_new_file(const fs::path& file, const std::string& text);

}  // namespace ebb::detail
