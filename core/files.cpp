#include "core/files.h"

#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>

#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

std::string utf16_to_utf8(std::string_view bytes, bool big_endian, const fs::path& path) {
  require_input(bytes.size() % 2 == 0, path.string(), ": UTF-16 text ends in half a character");
  const auto unit = [&](size_t at) -> char32_t {
    const auto first = static_cast<unsigned char>(bytes[at]);
    const auto second = static_cast<unsigned char>(bytes[at + 1]);
    return big_endian ? first << 8 | second : second << 8 | first;
  };
  std::string text;
  for (size_t at = 0; at < bytes.size(); at += 2) {
    char32_t code_point = unit(at);
    if (code_point >> 10 == 0x36 && at + 2 < bytes.size() && unit(at + 2) >> 10 == 0x37) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    append_utf8(text, code_point);
  }
  return text;
}

}  // namespace

std::string read_file(const fs::path& path) {
  std::error_code ignored;
  require_input(!fs::is_directory(path, ignored), path.string(), ": is a folder, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::string read_text_file(const fs::path& path) {
  std::string text = read_file(path);
  if (text.starts_with("\xEF\xBB\xBF")) {
    text.erase(0, 3);
  } else if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF")) {
    text = utf16_to_utf8(std::string_view(text).substr(2), text[0] == '\xFE', path);
  }
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');  // Old Macs.
  const size_t bad = std::min(find_invalid_utf8(text), text.find('\0'));
  if (bad != std::string::npos) {
    throw InputError(path.string(), ":", 1 + std::count(text.data(), text.data() + bad, '\n'),
                     ": not UTF-8 text; save the file as UTF-8");
  }
  return text;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const fs::path partial = concat(path.string(), ".", getpid(), ".partial");
  std::ofstream file(partial, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) throw Error("cannot write ", path.string(), ": ", std::strerror(errno));
  fs::rename(partial, path);
}

}  // namespace ebb
