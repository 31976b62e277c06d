#pragma once

#include <map>

#include "core/durable_file.h"
#include "core/error.h"
#include "core/json.h"

namespace ebb {

/// A checkpoint's `manifest.json`. docs/checkpoints.md describes the format.
struct Manifest {
  static constexpr int64_t kFormat = 2;  ///< The one that is written. All earlier ones are read.

  /// Thrown for a checkpoint whose bytes are not those that were written.
  class Damaged;

  /// A format that is newer than this release's is an InputError, and no damage.
  static Manifest read(const fs::path& checkpoint);

  void write(const fs::path& checkpoint) const;

  /// Checks every `parts`-th file from number `part`. Throws Damaged.
  void verify(const fs::path& checkpoint, int part = 0, int parts = 1) const;

  int64_t step = 0;
  Json state;                            ///< The run's state, apart from its tensors.
  std::map<std::string, FileSum> files;  ///< By their paths in the checkpoint.
  int64_t format = kFormat;
};

class Manifest::Damaged : public InputError {
 public:
  using InputError::InputError;
};

fs::path checkpoint_path(const fs::path& run, int64_t step);

/// The steps that a run has checkpoints of, the newest first.
std::vector<int64_t> checkpoint_steps(const fs::path& run);

}  // namespace ebb
