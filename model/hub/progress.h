#pragma once

#include "core/progress_bar.h"

namespace ebb::hub {

/// Announces one download, and shows its progress on standard error.
class Progress : public detail::ProgressBar {
 public:
  Progress(const std::string& label, int64_t done, int64_t total);
};

}  // namespace ebb::hub
