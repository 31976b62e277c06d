#pragma once

#include <string>

#include "core/text.h"

namespace ebb::detail {

/// The settings for LibTorch's CUDA allocator: Ebb's default, and then the user's, which win
/// because they come later. The two variables have the precedence that PyTorch gives them.
inline std::string allocator_settings() {
  // Segments that can grow keep the cache near what is in use, however microbatches differ in size.
  std::string settings = "expandable_segments:True";
  for (const char* name : {"PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"}) {
    if (const auto given = environment_variable(name)) return settings + "," + *given;
  }
  return settings;
}

}  // namespace ebb::detail
