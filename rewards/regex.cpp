#include "rewards/regex.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <cstring>

#include "core/error.h"

namespace ebb::rewards {
namespace {

PCRE2_SPTR units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

PCRE2_UCHAR* writable_units(std::string& text) {
  return reinterpret_cast<PCRE2_UCHAR*>(text.data());
}

std::string explain(int status) {
  std::string text(256, '\0');
  pcre2_get_error_message(status, writable_units(text), text.size());
  text.resize(std::strlen(text.c_str()));
  return text;
}

void check_search(int status) {
  if (status < 0) throw Error("the search for the pattern failed: ", explain(status));
}

}  // namespace

Regex::Regex(const std::string& pattern) {
  int status = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(units(pattern), pattern.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MATCH_INVALID_UTF,
                    &status, &offset, nullptr),
      pcre2_code_free);
  if (!code_)
    throw InputError("bad pattern '", pattern, "' at byte ", offset, ": ", explain(status));
}

bool Regex::found_in(const std::string& text) const {
  pcre2_match_data* match = pcre2_match_data_create(1, nullptr);
  const int status = pcre2_match(code_.get(), units(text), text.size(), 0, 0, match, nullptr);
  pcre2_match_data_free(match);
  if (status == PCRE2_ERROR_NOMATCH) return false;
  check_search(status);
  return true;
}

size_t Regex::groups() const {
  uint32_t count = 0;
  pcre2_pattern_info(code_.get(), PCRE2_INFO_CAPTURECOUNT, &count);
  return count;
}

std::optional<std::string> Regex::last_capture(const std::string& text) const {
  const std::unique_ptr<pcre2_match_data, void (*)(pcre2_match_data*)> match(
      pcre2_match_data_create_from_pattern(code_.get(), nullptr), pcre2_match_data_free);
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(match.get());
  std::optional<std::string> capture;
  for (size_t start = 0; start < text.size(); start = std::max(ends[1], start + 1)) {
    const int status = pcre2_match(code_.get(), units(text), text.size(), start, PCRE2_NOTEMPTY,
                                   match.get(), nullptr);
    if (status == PCRE2_ERROR_NOMATCH) break;
    check_search(status);
    if (status > 1 && ends[2] != PCRE2_UNSET) capture = text.substr(ends[2], ends[3] - ends[2]);
  }
  return capture;
}

std::string Regex::replace_all(const std::string& text, std::string_view replacement) const {
  constexpr uint32_t kOptions =
      PCRE2_SUBSTITUTE_GLOBAL | PCRE2_SUBSTITUTE_UNSET_EMPTY | PCRE2_SUBSTITUTE_OVERFLOW_LENGTH;
  std::string result;
  PCRE2_SIZE size = text.size() + 1;
  const auto substitute = [&] {
    result.resize(size);
    return pcre2_substitute(code_.get(), units(text), text.size(), 0, kOptions, nullptr, nullptr,
                            units(replacement), replacement.size(), writable_units(result), &size);
  };
  int status = substitute();
  if (status == PCRE2_ERROR_NOMEMORY) status = substitute();  // `size` is now what it needs.
  check_search(status);
  result.resize(size);
  return result;
}

}  // namespace ebb::rewards

namespace ebb::detail {

std::string rewritten(std::string text, const std::vector<Rewrite>& rewrites) {
  for (const auto& [from, to] : rewrites) text = from.replace_all(text, to);
  return text;
}

}  // namespace ebb::detail
