#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

/// The files that may declare a data set's configs. Those of the second win.
constexpr const char* kDatasetCard = "README.md";
constexpr const char* kDatasetYaml = ".huggingface.yaml";

struct SplitGlobs {
  std::string split;
  std::vector<std::string> globs;
};

/// An entry of `configs` in a data set's card.
struct DatasetConfig {
  std::string name = "default";
  bool is_default = false;
  std::string data_dir;
  std::vector<SplitGlobs> splits;              ///< Empty if the names of the files decide.
  std::vector<std::string> unapplied_options;  ///< Those for the readers of `datasets`.
};

/// The configs that the card in this snapshot declares. Without any, there is one named "default".
std::vector<DatasetConfig> read_dataset_configs(const fs::path& snapshot);

}  // namespace ebb::detail
