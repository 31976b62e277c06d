#include "data/datasets/label_column.h"

#include "data/datasets/row.h"

namespace ebb::detail {
namespace {

const std::string kSolutionColumn = "solution";

bool has(const Json& value, const char* part) {
  return value.is_string() && value.get_ref<const std::string&>().find(part) != std::string::npos;
}

/// Whether a value is a number or a single word, and so may be an answer whatever its column's
/// name.
bool is_short(const Json& value) {
  return value.is_primitive() && !datasets::is_blank(value) && !has(value, " ") &&
         !has(value, "\\boxed");
}

}  // namespace

std::vector<std::string> prefer_short_answer(const Json& record, std::vector<std::string> columns) {
  const Json* solution = datasets::find_field(record, kSolutionColumn);
  const bool has_final_answer = datasets::find_field(record, kFinalAnswerColumn) != nullptr;
  if (solution != nullptr && (has_final_answer || (columns.size() > 1 && !is_short(*solution)))) {
    std::erase(columns, kSolutionColumn);
  }
  if (!has_final_answer) return columns;
  if (columns == std::vector<std::string>{"answer"}) {
    const Json& answer = *datasets::find_field(record, columns.front());
    if (has(answer, " ") && !has(answer, "####") && !has(answer, "\\boxed")) columns.clear();
  }
  if (columns.empty()) columns.push_back(kFinalAnswerColumn);
  return columns;
}

}  // namespace ebb::detail
