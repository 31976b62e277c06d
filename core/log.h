#pragma once

#include <string>

#include "core/error.h"

/// Messages for the user, on standard error.
namespace ebb::log {

enum class Level { kDebug, kInfo, kWarning, kError };

/// Marks every later message with this rank. Ranks other than 0 print errors only.
void set_rank(int rank, int world_size);

/// Whether messages of this level are printed. `EBB_LOG=debug` lowers the threshold.
bool enabled(Level level);

void write(Level level, const std::string& message);

template <typename... Parts>
void debug(const Parts&... parts) {
  if (enabled(Level::kDebug)) write(Level::kDebug, concat(parts...));
}

template <typename... Parts>
void info(const Parts&... parts) {
  write(Level::kInfo, concat(parts...));
}

template <typename... Parts>
void warning(const Parts&... parts) {
  write(Level::kWarning, concat(parts...));
}

template <typename... Parts>
void error(const Parts&... parts) {
  write(Level::kError, concat(parts...));
}

}  // namespace ebb::log
