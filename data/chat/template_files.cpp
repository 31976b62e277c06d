#include "data/chat/template_files.h"

#include "core/error.h"
#include "core/json.h"
#include "data/model_file.h"

namespace ebb {
namespace {

using SpecialTokens = std::map<std::string, std::string>;

/// A broken link is a file that cannot be read, not one that is absent.
bool is_absent(const fs::path& path) {
  std::error_code ignored;
  return !fs::exists(fs::symlink_status(path, ignored));
}

Json read_object_if_present(const fs::path& folder, const std::string& name) {
  const fs::path path = model_file(folder, name);
  if (is_absent(path)) return Json::object();
  Json contents = read_json_file(path);
  require_input(contents.is_object(), path.string(), ": expected a JSON object");
  return contents;
}

/// Empty unless `object` has a string by this name.
std::string string_member(const Json& object, const char* name) {
  return object.contains(name) && object[name].is_string() ? object[name].get<std::string>() : "";
}

/// The tokens that a tokenizer class of transformers has when its files do not name them.
SpecialTokens default_tokens(const Json& tokenizer_config, const fs::path& folder) {
  std::string kind = string_member(tokenizer_config, "tokenizer_class");
  if (kind.empty()) {
    kind = string_member(read_object_if_present(folder, "config.json"), "model_type");
  }
  const std::string end = "<|endoftext|>";
  if (kind.starts_with("GPT2Tokenizer") || kind == "gpt2") {
    return {{"bos_token", end}, {"eos_token", end}, {"unk_token", end}};
  }
  if (kind.starts_with("Qwen2Tokenizer") || kind.starts_with("qwen")) {
    return {{"eos_token", end}, {"pad_token", end}, {"unk_token", end}};
  }
  if (kind.starts_with("LlamaTokenizer")) {
    return {{"bos_token", "<s>"}, {"eos_token", "</s>"}, {"unk_token", "<unk>"}};
  }
  if (kind.starts_with("GemmaTokenizer") || kind.starts_with("gemma")) {
    return {{"bos_token", "<bos>"},
            {"eos_token", "<eos>"},
            {"unk_token", "<unk>"},
            {"pad_token", "<pad>"},
            {"mask_token", "<mask>"}};
  }
  return {};
}

/// A token is a string or an object with a "content"; null takes an earlier one away.
void merge_tokens(const Json& file, SpecialTokens& tokens) {
  for (const auto& [name, token] : file.items()) {
    if (name == "extra_special_tokens" && token.is_object()) merge_tokens(token, tokens);
    if (!name.ends_with("_token")) continue;
    if (token.is_null()) {
      tokens.erase(name);
    } else if (token.is_string()) {
      tokens[name] = token.get<std::string>();
    } else if (token.is_object()) {
      tokens[name] = string_member(token, "content");
    }
  }
}

SpecialTokens read_special_tokens(const Json& config, const fs::path& folder) {
  SpecialTokens tokens = default_tokens(config, folder);
  merge_tokens(config, tokens);
  // transformers reads the older file only beside an older config, and then lets it win.
  if (!config.contains("added_tokens_decoder")) {
    merge_tokens(read_object_if_present(folder, "special_tokens_map.json"), tokens);
  }
  return tokens;
}

std::optional<TemplateSource> named_template(const Json& templates, const std::string& name,
                                             const fs::path& path) {
  for (const Json& entry : templates) {
    if (string_member(entry, "name") != name) continue;
    require_input(entry.contains("template") && entry["template"].is_string(), path.string(),
                  ": the chat template '", name, "' has no string 'template'");
    return TemplateSource{string_member(entry, "template"),
                          concat(path.string(), " (chat_template '", name, "')")};
  }
  return std::nullopt;
}

}  // namespace

TemplateSource read_chat_template(const fs::path& file) {
  std::string text = read_text_file(file);
  // A tokenizer's config would parse as a template, and put all its JSON into each prompt.
  require_input(!Json::accept(text), file.string(),
                " is JSON; name a Jinja file, such as a model's chat_template.jinja");
  return {std::move(text), file};
}

bool TemplateFiles::exist_in(const fs::path& folder) {
  return !is_absent(folder / "chat_template.jinja") ||
         !read_object_if_present(folder, "tokenizer_config.json")
              .value("chat_template", Json())
              .is_null();
}

TemplateFiles TemplateFiles::read(const fs::path& folder) {
  const fs::path own_file = model_file(folder, "chat_template.jinja");
  const fs::path config_file = folder / "tokenizer_config.json";
  const Json config = read_object_if_present(folder, config_file.filename());
  const Json in_config = config.value("chat_template", Json());

  TemplateFiles files;
  files.special_tokens = read_special_tokens(config, folder);
  if (!is_absent(own_file)) {
    files.chat = {read_text_file(own_file), own_file};
  } else if (in_config.is_string()) {
    files.chat = {in_config.get<std::string>(), config_file.string() + " (chat_template)"};
  } else {
    require_input(!in_config.is_null(), folder.string(),
                  " has no chat template, in chat_template.jinja or tokenizer_config.json: "
                  "give prompts as text instead of messages, or add a chat_template.jinja, "
                  "or name a template's file in data.chat_template");
    const auto chat = named_template(in_config, "default", config_file);
    require_input(chat.has_value(), config_file.string(),
                  ": 'chat_template' must be a string, or a list with a template named 'default'");
    files.chat = *chat;
    files.tool_use = named_template(in_config, "tool_use", config_file);
  }
  return files;
}

TemplateFiles TemplateFiles::read(const fs::path& folder, const TemplateSource& chat) {
  const Json config = read_object_if_present(folder, "tokenizer_config.json");
  return {.chat = chat, .special_tokens = read_special_tokens(config, folder)};
}

}  // namespace ebb
