#include "core/settings/byte_size.h"

#include <charconv>
#include <map>

#include "core/text.h"

namespace ebb::detail {

std::optional<int64_t> parse_byte_size(const std::string& text) {
  static const std::map<std::string, double> kUnits = {
      {"", 1},      {"b", 1},        {"kb", 1e3},     {"mb", 1e6},     {"gb", 1e9},
      {"tb", 1e12}, {"kib", 0x1p10}, {"mib", 0x1p20}, {"gib", 0x1p30}, {"tib", 0x1p40}};
  std::string compact = lower_case(text);
  // YAML allows a plus sign, and underscores between digits.
  std::erase_if(compact, [](char letter) { return letter == ' ' || letter == '_'; });
  if (compact.starts_with('+')) compact.erase(0, 1);
  const char* end = compact.data() + compact.size();
  double count = 0;
  const auto [stop, error] = std::from_chars(compact.data(), end, count);
  const auto unit = kUnits.find(std::string(stop, end));
  if (error != std::errc() || unit == kUnits.end()) return std::nullopt;
  const double bytes = count * unit->second;
  if (bytes >= 0 && bytes <= 0x1p60) return static_cast<int64_t>(bytes);
  return std::nullopt;
}

}  // namespace ebb::detail
