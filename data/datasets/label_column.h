#pragma once

#include <string>
#include <vector>

#include "core/json.h"

namespace ebb::detail {

inline const std::string kFinalAnswerColumn = "final_answer";

/// Narrows the columns of `record` that could hold its label, for a reward that reads labels. Maths
/// data sets keep a worked solution beside the short answer, and the short answer is the label.
std::vector<std::string> prefer_short_answer(const Json& record, std::vector<std::string> columns);

}  // namespace ebb::detail
