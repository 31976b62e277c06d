#include "trainer/import/peer_settings.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "trainer/import/open_text.h"

namespace ebb::detail {
namespace {

using Words = std::vector<std::string>;

constexpr int kMaxDepth = 8;

std::string_view trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

bool is_between(std::string_view text, char first, char last) {
  return text.size() >= 2 && text.front() == first && text.back() == last;
}

std::string_view inside_of(std::string_view text) { return text.substr(1, text.size() - 2); }

std::string unquoted(std::string_view text) {
  text = trimmed(text);
  return std::string(is_between(text, '"', '"') || is_between(text, '\'', '\'') ? inside_of(text)
                                                                                : text);
}

/// Splits at the commas that stand outside quotes and brackets.
std::vector<std::string_view> elements_of(std::string_view text) {
  std::vector<std::string_view> elements;
  char quote = 0;
  int open = 0;
  size_t begin = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (quote != 0) {
      if (letter == quote) quote = 0;
    } else if (letter == '"' || letter == '\'') {
      quote = letter;
    } else if (letter == ',' && open == 0) {
      elements.push_back(text.substr(begin, at - begin));
      begin = at + 1;
    } else {
      open += (letter == '[' || letter == '{' ? 1 : 0) - (letter == ']' || letter == '}' ? 1 : 0);
    }
  }
  if (!trimmed(text.substr(begin)).empty()) elements.push_back(text.substr(begin));
  return elements;
}

bool is_null(std::string_view text) { return text.empty() || text == "null" || text == "None"; }

/// Adds a value in the notation of Hydra or JSON. Each entry of a map is a setting of its own.
void add_value(PeerSettings& settings, PeerSetting setting, std::string_view text, int depth = 0) {
  text = trimmed(text);
  if (is_between(text, '{', '}') && depth < kMaxDepth) {
    for (const std::string_view entry : elements_of(inside_of(text))) {
      const size_t colon = std::min(entry.find(':'), entry.size());
      const std::string key = "." + unquoted(entry.substr(0, colon));
      add_value(settings, {setting.name + key, setting.written + key},
                entry.substr(std::min(colon + 1, entry.size())), depth + 1);
    }
    return;
  }
  if (is_between(text, '[', ']')) {
    for (const std::string_view item : elements_of(inside_of(text))) {
      setting.items.push_back(unquoted(item));
    }
  } else if (!is_null(text)) {
    setting.items = {unquoted(text)};
  }
  settings.push_back(std::move(setting));
}

bool is_blank(const std::string& word) { return trimmed(without_unset_variables(word)).empty(); }

void add_flag(PeerSettings& settings, const std::string& flag, Words values) {
  PeerSetting setting{flag.substr(2), flag};
  std::ranges::replace(setting.name, '-', '_');
  // A variable that is not set may be the flag's value, or further flags that were left out.
  if (!std::ranges::all_of(values, is_blank)) std::erase_if(values, is_blank);
  if (values.size() == 1 && values[0].starts_with("{\""))
    return add_value(settings, setting, values[0]);
  if (values.empty()) values = {"true"};
  if (!is_null(values[0])) setting.items = std::move(values);
  settings.push_back(std::move(setting));
}

void add_node(PeerSettings& settings, const JobNode& node, const std::string& name) {
  using Kind = JobNode::Kind;
  PeerSetting setting{name, name};
  if (node.kind == Kind::kScalar && !is_null(node.text)) setting.items = {node.text};
  for (const JobNode& child : node.children) {
    if (node.kind == Kind::kList && child.kind == Kind::kScalar) {
      setting.items.push_back(child.text);
    } else {
      add_node(settings, child, name + "." + child.key);
    }
  }
  if (!setting.items.empty() || node.children.empty()) settings.push_back(std::move(setting));
}

}  // namespace

PeerSettings read_overrides(const Words& words) {
  PeerSettings settings;
  for (const std::string& word : words) {
    if (is_blank(word)) continue;
    const size_t equals = std::min(word.find('='), word.size());
    const std::string written = word.substr(0, equals);
    const std::string name = written.substr(std::min(written.find_first_not_of('+'), equals));
    add_value(settings, {name, written}, equals < word.size() ? word.substr(equals + 1) : "true");
  }
  return settings;
}

PeerSettings read_flags(const Words& words) {
  const auto is_flag = [](const std::string& word) { return word.starts_with("--"); };
  PeerSettings settings;
  auto at = std::ranges::find_if(words, is_flag);
  const auto stray = std::find_if_not(words.begin(), at, is_blank);
  if (stray != at) throw InputError("expected a flag, got '", spell_gaps(*stray), "'");
  while (at != words.end()) {
    const auto next = std::find_if(at + 1, words.end(), is_flag);
    Words values(at + 1, next);
    const size_t equals = at->find('=');
    if (equals != std::string::npos) values.insert(values.begin(), at->substr(equals + 1));
    add_flag(settings, at->substr(0, equals), std::move(values));
    at = next;
  }
  return settings;
}

PeerSettings read_config(const JobNode& root) {
  PeerSettings settings;
  for (const JobNode& child : root.children) add_node(settings, child, child.key);
  return settings;
}

}  // namespace ebb::detail
