#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ebb {

/// How full sharding cuts a model into the units that are gathered and released as one.
struct WrapOptions {
  enum class Policy {
    kClass,     ///< Each layer of the classes, and each run of what lies between them.
    kSize,      ///< Runs of layers with at least `min_parameters`.
    kLora,      ///< As by class, but each layer's adapters are a unit of their own.
    kDisabled,  ///< The whole model is one unit.
  };

  Policy policy = Policy::kClass;
  std::string layer_class = "Block";
  int64_t min_parameters = 100'000'000;
  std::vector<std::string> further_classes;  ///< The rest of a list that starts with `layer_class`.
  bool lora_units = false;  ///< With any policy, each layer's adapters are a unit of their own.
};

}  // namespace ebb
