#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace ebb {

namespace fs = std::filesystem;

/// The file's bytes. An InputError names the file and the cause if it cannot be read.
std::string read_file(const fs::path& path);

/// A text file as UTF-8 without a byte-order mark. UTF-16 with a mark is converted; anything
/// else that is not UTF-8 is an InputError that names the line.
std::string read_text_file(const fs::path& path);

/// Replaces the file in one step, so that no reader sees half of it.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace ebb
