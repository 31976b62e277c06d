#pragma once

#include <vector>

#include "core/json.h"

namespace ebb::detail {

struct StepMetrics {
  int64_t step = 0;
  Json values;  ///< The line's numbers by name, without its step and its nulls.
};

/// Follows a run's metrics.jsonl, which grows and whose last line may be rewritten.
class MetricsReader {
 public:
  explicit MetricsReader(const fs::path& run) : path_(run / "metrics.jsonl") {}

  /// Some of the lines that are new or rewritten, in order. It is empty if there are none. A line
  /// that is still being written is left for later, and a damaged one is skipped with a warning.
  std::vector<StepMetrics> next();

 private:
  fs::path path_;
  std::string last_line_;
  int64_t last_offset_ = 0;
  int64_t last_number_ = 1;
};

}  // namespace ebb::detail
