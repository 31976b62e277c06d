#pragma once

#include "model/config_fields.h"

/// OpenRLHF saves reward models and critics under classes of its own. Each is a decoder with a head
/// of one row, which scores a sequence's last token.
namespace ebb::detail {

/// Whether `architectures` in a config.json names such a class.
inline bool is_openrlhf_model(const ConfigFields& config) {
  const auto classes = config.get<std::vector<std::string>>("architectures", {});
  return !classes.empty() && (classes[0] == "RewardModel" || classes[0] == "CriticModel");
}

}  // namespace ebb::detail
