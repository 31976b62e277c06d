#include "core/files.h"

#include <iconv.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <memory>
#include <utility>

#include "core/durable_file.h"
#include "core/error.h"
#include "core/text.h"

namespace ebb {
namespace {

constexpr size_t kPieceBytes = 1 << 16;

}  // namespace

std::ifstream open_file(const fs::path& path) {
  std::error_code ignored;
  require_input(!fs::is_directory(path, ignored), path.string(), ": is a folder, not a file");
  // Opening a pipe would wait for a writer, and a device may never end.
  require_input(!fs::is_other(path, ignored), path.string(), ": is a pipe or a device, not a file");
  std::ifstream file(path, std::ios::binary);
  if (!file) throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
  return file;
}

std::string read_bytes(std::istream& file, size_t count, const fs::path& path) {
  std::string bytes(count, '\0');
  file.read(bytes.data(), static_cast<std::streamsize>(count));
  if (file.bad()) throw InputError("cannot read ", path.string(), ": ", std::strerror(errno));
  bytes.resize(file.gcount());
  return bytes;
}

std::string read_file(const fs::path& path) {
  const std::ifstream file = open_file(path);
  std::ostringstream bytes;
  bytes << file.rdbuf();
  return std::move(bytes).str();
}

std::string TextDecoder::next_piece() {
  std::string bytes = std::exchange(half_pair_, {}) + read_bytes(*file_, kPieceBytes, path_);
  if (encoding_ == Encoding::kUnknown) {
    encoding_ = Encoding::kUtf8;
    if (bytes.starts_with("\xEF\xBB\xBF")) {
      bytes.erase(0, 3);
    } else if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) {
      encoding_ = bytes[0] == '\xFE' ? Encoding::kUtf16Big : Encoding::kUtf16Little;
      bytes.erase(0, 2);
    }
  }
  if (encoding_ == Encoding::kUtf8) return complete_utf8(std::move(bytes));
  return convert_utf16(std::move(bytes));
}

std::string TextDecoder::complete_utf8(std::string bytes) {
  for (int extra = 0; extra < 3 && file_->peek() >> 6 == 0b10; ++extra) {
    bytes += static_cast<char>(file_->get());
  }
  return bytes;
}

std::string TextDecoder::convert_utf16(std::string bytes) {
  require_input(bytes.size() % 2 == 0, path_.string(), ": UTF-16 text ends in half a character");
  iconv_t opened = iconv_open("UTF-8", encoding_ == Encoding::kUtf16Big ? "UTF-16BE" : "UTF-16LE");
  require(reinterpret_cast<intptr_t>(opened) != -1, path_.string(),
          ": this system's iconv cannot convert UTF-16; save the file as UTF-8");
  const std::unique_ptr<void, int (*)(iconv_t)> converter(opened, iconv_close);
  std::string text(2 * bytes.size() + 4, '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t unread = bytes.size();
  size_t room = text.size();
  const bool failed = iconv(converter.get(), &in, &unread, &out, &room) == static_cast<size_t>(-1);
  const bool ends_in_a_pair = failed && errno == EINVAL;
  text.resize(text.size() - room);
  if (ends_in_a_pair && file_->peek() != EOF) {
    half_pair_.assign(in, unread);
  } else if (failed) {
    text += '\xFF';  // This is not UTF-8, so `require_text` names the line of the lone surrogate.
  }
  return text;
}

void require_text(std::string_view text, const fs::path& path, int64_t first_line) {
  const size_t bad = std::min(find_invalid_utf8(text), text.find('\0'));
  if (bad == std::string_view::npos) return;
  throw InputError(path.string(), ":", first_line + std::ranges::count(text.substr(0, bad), '\n'),
                   ": not UTF-8 text", text[bad] == '\0' ? " (it holds a NUL)" : "",
                   "; save the file as UTF-8");
}

std::string read_text_file(const fs::path& path) {
  TextDecoder decoder(path);
  std::string text;
  for (std::string piece; !(piece = decoder.next_piece()).empty();) text += piece;
  if (text.find('\n') == std::string::npos) std::ranges::replace(text, '\r', '\n');  // Old Macs.
  require_text(text, path);
  return text;
}

void write_file(const fs::path& path, std::string_view bytes) {
  const fs::path partial = concat(path.string(), ".", getpid(), ".partial");
  std::ofstream file(partial, std::ios::binary);
  file.write(bytes.data(), static_cast<std::streamsize>(bytes.size()));
  file.close();
  if (!file) throw write_error(path, errno);
  fs::rename(partial, path);
}

}  // namespace ebb
