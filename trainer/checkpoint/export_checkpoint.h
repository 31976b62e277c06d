#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "core/files.h"

namespace ebb {

struct ExportOptions {
  fs::path source;  ///< A checkpoint, or a run's folder for its newest.
  fs::path target;
  std::string role = "policy";
  bool adapter = false;  ///< LoRA's adapter alone, and not the model with it merged in.
  std::optional<int64_t> shard_bytes;  ///< Unset for the default of `save_model`.
  /// LoRA's base, if it is no longer where the run found it: a folder or a Hugging Face name.
  std::string base;
};

/// Writes a Hugging Face folder, from the checkpoint alone unless LoRA's adapters are merged into
/// their base. It holds one tensor at a time.
void export_checkpoint(const ExportOptions& options);

}  // namespace ebb
