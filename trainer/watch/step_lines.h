#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "core/files.h"

namespace ebb {

/// A line of metrics.jsonl or samples.jsonl, not yet parsed: most samples are never shown.
struct StepLine {
  int64_t step = 0;
  std::string text;
  std::string origin;  ///< "file:line".
};

/// Streams the file, without a last line that its run is still writing. A line with no step, or
/// with one below that of the line before, is an InputError.
void for_each_step_line(const fs::path& path, const std::function<void(const StepLine&)>& visit);

namespace detail {

/// The step that such a line belongs to. A blank or damaged line may have none.
std::optional<int64_t> step_of_line(const std::string& text);

}  // namespace detail
}  // namespace ebb
