#pragma once

#include <string>

namespace ebb::detail {

enum class RepositoryKind { kModel, kDataset };

/// The word for the kind in the hub's addresses and in the cache's folder names.
inline std::string plural_of(RepositoryKind kind) {
  return kind == RepositoryKind::kModel ? "models" : "datasets";
}

}  // namespace ebb::detail
