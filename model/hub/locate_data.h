#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

/// The data files that `given` stands for, in order. Each entry is a file, a glob, a folder from
/// `save_to_disk`, or the name of a data set on the hub, whose missing files are downloaded. Where
/// an entry has splits and names none, `default_split` is taken; "test" stands in for "validation".
std::vector<fs::path> locate_data(const std::vector<fs::path>& given,
                                  const std::string& default_split);

}  // namespace ebb::detail
