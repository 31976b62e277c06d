#pragma once

#include <nlohmann/json_fwd.hpp>

#include <memory>
#include <string>

#include "core/files.h"
#include "data/chat/template_files.h"

namespace ebb {

/// A model's chat template, rendered as `transformers` renders it.
class ChatTemplate {
 public:
  /// Reads `chat_template.jinja`, or failing that `tokenizer_config.json`. An InputError says so
  /// if the folder has no template, or one that uses a part of Jinja that is not supported.
  static ChatTemplate load(const fs::path& folder);

  /// Takes the template from `source`, and only the special tokens from `folder`.
  static ChatTemplate load(const fs::path& folder, const TemplateSource& source);

  static bool exists_in(const fs::path& folder);

  /// Whether the template's source holds this text.
  bool mentions(std::string_view text) const;

  /// `messages` is a list of objects with `role` and `content`.
  std::string render(const nlohmann::ordered_json& messages, bool add_generation_prompt) const;

  /// `variables` is an object of further values for the template, such as `tools` or
  /// `enable_thinking`. They win over the special tokens.
  std::string render(const nlohmann::ordered_json& messages, bool add_generation_prompt,
                     const nlohmann::ordered_json& variables) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts);

  std::shared_ptr<const Parts> parts_;
};

}  // namespace ebb
