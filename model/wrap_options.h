#pragma once

#include <cstdint>
#include <string>

namespace ebb {

/// How full sharding cuts a model into the units that are gathered and released as one.
struct WrapOptions {
  enum class Policy {
    kClass,     ///< Each layer of `layer_class`, and each run of what lies between them.
    kSize,      ///< Runs of layers with at least `min_parameters`.
    kLora,      ///< As by class, but each layer's adapters are a unit of their own.
    kDisabled,  ///< The whole model is one unit.
  };

  Policy policy = Policy::kClass;
  std::string layer_class = "Block";
  int64_t min_parameters = 100'000'000;
};

}  // namespace ebb
