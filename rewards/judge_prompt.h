#pragma once

#include "rewards/reward.h"

namespace ebb::detail {

/// A judge's prompt template. `{prompt}`, `{response}`, `{label}` and `{columns.NAME}` stand for
/// a sample's values, and `{{word}}` for a word in braces. All other braces are plain text, so that
/// the template can show JSON or LaTeX.
class JudgePrompt {
 public:
  /// A template with an unknown name in braces, or without `{response}`, is an InputError.
  static JudgePrompt parse(std::string_view text);

  bool reads_label() const;
  bool reads_columns() const;

  /// A label or a column that the template names and the sample lacks is an Error.
  std::string render(const RewardQuery& query) const;

 private:
  /// Plain text, followed by a placeholder unless it ends the template.
  struct Part {
    std::string text;
    std::string name;
  };

  bool names(std::string_view prefix) const;

  std::vector<Part> parts_;
};

}  // namespace ebb::detail
