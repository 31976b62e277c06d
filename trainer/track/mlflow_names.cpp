#include "trainer/track/mlflow_names.h"

#include <utf8proc.h>

#include <iomanip>

#include "core/crc32c.h"
#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

// MLflow counts characters, of which a text never has more than it has bytes.
constexpr size_t kMaxKeyBytes = 250;
constexpr size_t kMaxValueBytes = 6000;

std::string cut(const std::string& text, size_t bytes) {
  const std::string start = text.substr(0, bytes);
  return start.substr(0, find_invalid_utf8(start));
}

std::string spell_out_at_signs(const std::string& name) {
  std::string spelled;
  for (const char byte : name) byte == '@' ? spelled += "_at_" : spelled += byte;
  return spelled;
}

bool is_allowed(utf8proc_int32_t code_point) {
  const char group = utf8proc_category_string(code_point)[0];
  return group == 'L' || group == 'N' ||
         std::u32string_view(U"_-. :/").find(code_point) != std::u32string_view::npos;
}

std::string replace_forbidden_characters(std::string_view name) {
  std::string allowed;
  while (!name.empty()) {
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t bytes = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(name.data()), std::ssize(name), &code_point);
    allowed += bytes > 0 && is_allowed(code_point) ? name.substr(0, bytes) : "_";
    name.remove_prefix(std::max<utf8proc_ssize_t>(bytes, 1));
  }
  return allowed;
}

/// MLflow takes a key for a relative path, and refuses one that is not in its normal form.
std::string as_normal_path(const std::string& name) {
  std::vector<std::string> parts;
  for (size_t begin = 0; begin <= name.size();) {
    const size_t end = std::min(name.find('/', begin), name.size());
    std::string& part = parts.emplace_back(name.substr(begin, end - begin));
    if (part.empty() || part == "." || part.starts_with("..")) part.insert(0, "_");
    begin = end + 1;
  }
  return join(parts, "/");
}

std::string accepted(const std::string& name) {
  return as_normal_path(replace_forbidden_characters(spell_out_at_signs(name)));
}

}  // namespace

std::string mlflow_key(const std::string& name) {
  std::string key = accepted(name);
  if (key.size() <= kMaxKeyBytes && key == spell_out_at_signs(name)) return key;
  return mlflow_key_with_checksum(name);
}

std::string mlflow_key_with_checksum(const std::string& name) {
  const std::string sum = concat("-", std::hex, std::setfill('0'), std::setw(8), crc32c(name));
  return cut(accepted(name), kMaxKeyBytes - sum.size()) + sum;
}

std::string mlflow_value(const std::string& text) {
  return text.size() <= kMaxValueBytes ? text : cut(text, kMaxValueBytes - 3) + "...";
}

}  // namespace ebb::detail
