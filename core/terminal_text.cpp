#include "core/terminal_text.h"

#include <utf8proc.h>

#include <iomanip>

#include "core/error.h"

namespace ebb::detail {
namespace {

bool is_control(utf8proc_int32_t code_point) {
  const bool reorders = (code_point >= 0x202A && code_point <= 0x202E) ||
                        (code_point >= 0x2066 && code_point <= 0x2069);
  return reorders || (utf8proc_category(code_point) == UTF8PROC_CATEGORY_CC && code_point != '\n' &&
                      code_point != '\t');
}

std::string spelled_out(int code) {
  const bool wide = code > 0xFF;
  return concat(wide ? "\\u" : "\\x", std::hex, std::setfill('0'), std::setw(wide ? 4 : 2), code);
}

}  // namespace

std::string escape_control_characters(std::string_view text) {
  std::string shown;
  while (!text.empty()) {
    const auto* bytes = reinterpret_cast<const utf8proc_uint8_t*>(text.data());
    utf8proc_int32_t code_point = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(bytes, std::ssize(text), &code_point);
    if (length < 0) {
      shown += spelled_out(bytes[0]);
    } else if (is_control(code_point)) {
      shown += spelled_out(code_point);
    } else {
      shown += text.substr(0, length);
    }
    text.remove_prefix(length < 0 ? 1 : length);
  }
  return shown;
}

}  // namespace ebb::detail
