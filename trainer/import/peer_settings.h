#pragma once

#include <string>
#include <vector>

#include "core/settings/job_node.h"

/// Reads the three notations in which the peers take their settings.
namespace ebb::detail {

struct PeerSetting {
  std::string name;                ///< Dotted, without dashes or Hydra's `+`.
  std::string written;             ///< The name as the user wrote it.
  std::vector<std::string> items;  ///< One value, or those of a list. Null has none.
  bool used = false;
};

/// In the order in which they were given. Of those with one name, the last counts.
using PeerSettings = std::vector<PeerSetting>;

/// Hydra's overrides, such as `data.train_files=[a,b]`.
PeerSettings read_overrides(const std::vector<std::string>& words);

/// argparse's flags, such as `--actor.adam.betas 0.9 0.95`. A flag without a value is `true`.
PeerSettings read_flags(const std::vector<std::string>& words);

/// A YAML file's values, by their dotted names.
PeerSettings read_config(const JobNode& root);

}  // namespace ebb::detail
