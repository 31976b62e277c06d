#pragma once

#include <string>

#include "core/files.h"

namespace ebb::hub {

/// What the environment says about the hub, under the names that `huggingface_hub` reads.
struct Settings {
  std::string endpoint;   ///< Without a final slash.
  std::string token;      ///< Empty if there is none. Never print it.
  std::string ca_bundle;  ///< Empty for the system's certificates.
  fs::path cache;
  bool offline = false;
  long stall_seconds = 30;  ///< A connection that is silent for this long counts as broken.
  /// The wait for a connection, and for news of a model that is cached already.
  long metadata_seconds = 10;
  bool shows_progress = true;

  static Settings from_environment();
};

}  // namespace ebb::hub
