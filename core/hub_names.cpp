#include "core/hub_names.h"

#include <algorithm>
#include <cctype>

namespace ebb {
namespace {

bool is_name_part(const std::string& part) {
  // "--" stands for the slash in the cache's folder names.
  return hub::is_plain_name(part) && part.size() <= 96 && !part.starts_with('-') &&
         !part.ends_with('-') && !part.ends_with('.') && part.find("--") == std::string::npos &&
         part.find("..") == std::string::npos;
}

}  // namespace

bool hub::is_plain_name(const std::string& text) {
  const auto allowed = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '-' || c == '_' || c == '.';
  };
  return !text.empty() && text.size() <= 200 && text[0] != '.' &&
         std::ranges::all_of(text, allowed);
}

bool is_hub_revision(const std::string& text) {
  const auto allowed = [](unsigned char c) { return std::isgraph(c) != 0; };
  return !text.empty() && text.size() <= 200 && !text.starts_with('/') && !text.ends_with('/') &&
         !text.starts_with('.') && text.find("..") == std::string::npos &&
         std::ranges::all_of(text, allowed);
}

bool is_hub_name(const std::string& text) {
  const size_t slash = text.find('/');
  return is_name_part(text.substr(0, slash)) &&
         (slash == std::string::npos || is_name_part(text.substr(slash + 1)));
}

}  // namespace ebb
