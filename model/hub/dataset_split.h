#pragma once

#include <set>
#include <string>
#include <vector>

#include "core/dataset_name.h"

namespace ebb::detail {

struct DatasetSplit {
  DatasetName name;                ///< With the config and the split that were chosen.
  std::vector<std::string> files;  ///< Their paths in the repository, in the order of their rows.
  std::vector<std::string> warnings;
};

/// Chooses among a repository's `files` as `datasets.load_dataset` does. `snapshot` holds its card,
/// if it has one. An InputError lists the configs or the splits that there are.
DatasetSplit choose_split(const DatasetName& name, const std::string& default_split,
                          const std::set<std::string>& files, const fs::path& snapshot);

}  // namespace ebb::detail
