#include "core/settings/job_node.h"

#include <algorithm>

#include "core/error.h"
#include "core/settings/variables.h"
#include "core/text.h"

namespace ebb {

void detail::refuse_token(const std::string& text, const std::string& origin) {
  constexpr size_t kShortest = 16;  // A placeholder such as "none" is no secret.
  const std::string token = environment_variable("HF_TOKEN").value_or("");
  require_input(text.find("${HF_TOKEN}") == std::string::npos &&
                    text.find("${HF_TOKEN:") == std::string::npos &&
                    (token.size() < kShortest || text.find(token) == std::string::npos),
                origin, ": a job may not hold HF_TOKEN, because it is saved with the run. ",
                "Downloads and reward programs take the token from the environment");
}

const JobNode* JobNode::find(const std::string& child_key) const {
  const auto found = std::ranges::find(children, child_key, &JobNode::key);
  return found == children.end() ? nullptr : &*found;
}

std::string JobNode::expanded_text() const {
  detail::refuse_token(text, origin);
  std::string result;
  for (const detail::ValuePart& part : detail::split_at_variables(text, origin)) {
    result += part.literal;
    if (part.variable.empty()) continue;
    const auto value = environment_variable(part.variable);
    if (!value && !part.fallback) {
      throw InputError(detail::unset_variable_message(part.variable, origin));
    }
    result += value ? *value : *part.fallback;
  }
  detail::refuse_token(result, origin);
  // A path or a program's argument would end there.
  require_input(result.find('\0') == std::string::npos, origin, ": a value holds a NUL");
  return result;
}

}  // namespace ebb
