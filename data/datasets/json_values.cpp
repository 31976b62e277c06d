#include "data/datasets/json_values.h"

#include <cstring>

#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {

std::string_view trimmed(std::string_view text) {
  constexpr std::string_view kSpace = " \t\n\r\f\v";
  text.remove_prefix(std::min(text.size(), text.find_first_not_of(kSpace)));
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

size_t find_text(std::string_view text, std::string_view part, size_t from) {
  if (part.empty()) return from;
  if (from >= text.size()) return std::string::npos;
  const void* at = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return at == nullptr ? std::string::npos : static_cast<const char*>(at) - text.data();
}

void replace_all(std::string& text, std::string_view from, std::string_view to) {
  std::string result;
  size_t done = 0;
  for (size_t at = 0; (at = find_text(text, from, done)) != std::string::npos;
       done = at + from.size()) {
    result.append(text, done, at - done).append(to);
  }
  if (done > 0) text = result.append(text, done);
}

std::string_view text_of(const Json& value) {
  return value.is_string() ? std::string_view(value.get_ref<const std::string&>()) : "";
}

std::string_view text_in(const Json& object, const std::string& field) {
  const auto found = object.find(field);
  return found == object.end() ? "" : text_of(*found);
}

Json take_field(Json& object, const std::string& field) {
  const auto found = object.find(field);
  if (found == object.end()) return nullptr;
  Json value = std::move(*found);
  object.erase(field);
  return value;
}

std::string_view longest_text(const Json& value) {
  if (!value.is_structured()) return trimmed(text_of(value));
  std::string_view longest = "";
  for (const Json& item : value) {
    if (const std::string_view text = longest_text(item); text.size() > longest.size()) {
      longest = text;
    }
  }
  return longest;
}

std::optional<double> flag_value(const Json& value) {
  if (value.is_string()) {
    const Json parsed = Json::parse(lower_case(value.get<std::string>()), nullptr, false);
    return parsed.is_string() ? std::nullopt : flag_value(parsed);
  }
  if (value.is_boolean()) return value.get<bool>() ? 1 : 0;
  return value.is_number() ? std::optional(value.get<double>()) : std::nullopt;
}

bool parse_json_text(Json& value) {
  const std::string_view text = trimmed(text_of(value));
  if ((!text.starts_with('{') && !text.starts_with('[')) || !Json::accept(text)) return false;
  value = parse_json(text, "the text in it");
  return true;
}

std::string json_text(const Json& value) {
  if (!value.is_structured()) return value.dump();
  std::vector<std::string> items;
  for (const auto& [key, item] : value.items()) {
    items.push_back((value.is_object() ? Json(key).dump() + ": " : "") + json_text(item));
  }
  return value.is_object() ? "{" + join(items) + "}" : "[" + join(items) + "]";
}

std::string excerpt(std::string_view text) {
  constexpr size_t kBytes = 60;
  const std::string_view start = text.substr(0, kBytes);
  return Json(start.substr(0, find_invalid_utf8(start))).dump() +
         (text.size() > kBytes ? "..." : "");
}

}  // namespace ebb::detail
