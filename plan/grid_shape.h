#pragma once

#include "model/config.h"
#include "parallel/rank_grid.h"

namespace ebb::detail {

/// The models that a grid splits, each with the name that messages give it.
using NamedModels = std::vector<std::pair<std::string, const ModelConfig*>>;

/// Throws a SettingError, which names the nearest shape that works, unless `shape` divides the
/// ranks and every model.
void check_grid_shape(GridShape shape, int ranks, const NamedModels& models);

}  // namespace ebb::detail
