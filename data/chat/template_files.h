#pragma once

#include <map>
#include <optional>
#include <string>

#include "core/files.h"

namespace ebb {

struct TemplateSource {
  std::string text;
  std::string origin;  ///< For errors.
};

/// Reads a Jinja file that the user names.
TemplateSource read_chat_template(const fs::path& file);

/// What a model's folder says about rendering a conversation.
struct TemplateFiles {
  TemplateSource chat;
  std::optional<TemplateSource> tool_use;  ///< Takes the place of `chat` when there are tools.
  std::map<std::string, std::string> special_tokens;  ///< By names such as "bos_token".

  static bool exist_in(const fs::path& folder);
  static TemplateFiles read(const fs::path& folder);

  /// Takes `chat` in place of the folder's own templates.
  static TemplateFiles read(const fs::path& folder, const TemplateSource& chat);
};

}  // namespace ebb
