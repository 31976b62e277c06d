#pragma once

#include <optional>
#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

/// The split to read where the user named none: `wanted`, or "test" in place of "validation".
/// Empty if `splits` has neither.
std::optional<std::string> default_split_of(const std::vector<std::string>& splits,
                                            const std::string& wanted);

/// Whether `save_to_disk` of Python's `datasets` wrote this folder, for a Dataset or a DatasetDict.
bool is_saved_dataset(const fs::path& folder);

/// The Arrow files of such a folder, in the order of their rows.
std::vector<fs::path> saved_dataset_files(const fs::path& folder, const std::string& default_split);

}  // namespace ebb::detail
