#pragma once

#include <string>
#include <vector>

#include "core/dataset_name.h"

namespace ebb::detail {

struct HubDataset {
  DatasetName pinned;           ///< With the commit and the split that were taken.
  std::vector<fs::path> files;  ///< In the cache that Python's `huggingface_hub` uses.
};

/// Finds one split of a data set, and downloads those of its files that the cache lacks.
HubDataset locate_hub_dataset(const DatasetName& name, const std::string& default_split);

}  // namespace ebb::detail
