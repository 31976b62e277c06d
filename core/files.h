#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <memory>
#include <string>
#include <string_view>

namespace ebb {

namespace fs = std::filesystem;

/// Opens the file's bytes. An InputError names the file and the cause if it cannot be read.
std::ifstream open_file(const fs::path& path);

/// The next `count` bytes of `file`, or fewer at its end. `path` is for messages.
std::string read_bytes(std::istream& file, size_t count, const fs::path& path);

/// The file's bytes. An InputError names the file and the cause if it cannot be read.
std::string read_file(const fs::path& path);

/// Reads a text file in pieces of whole characters. It drops a byte-order mark, and converts UTF-16
/// that has one to UTF-8. The pieces are not checked: see `require_text`.
class TextDecoder {
 public:
  explicit TextDecoder(const fs::path& path)
      : TextDecoder(path, std::make_unique<std::ifstream>(open_file(path))) {}

  /// Reads `bytes`, which need not be able to seek. `path` is for messages.
  TextDecoder(fs::path path, std::unique_ptr<std::istream> bytes)
      : path_(std::move(path)), file_(std::move(bytes)) {}

  /// Empty at the end of the file.
  std::string next_piece();

 private:
  enum class Encoding { kUnknown, kUtf8, kUtf16Little, kUtf16Big };

  std::string complete_utf8(std::string bytes);
  std::string convert_utf16(std::string bytes);

  fs::path path_;
  std::unique_ptr<std::istream> file_;
  std::string half_pair_;  ///< A UTF-16 surrogate whose partner starts the next piece.
  Encoding encoding_ = Encoding::kUnknown;
};

/// Unless `text` is UTF-8 without NULs, throws an InputError that names the line of `path`.
void require_text(std::string_view text, const fs::path& path, int64_t first_line = 1);

/// A text file as UTF-8 without a byte-order mark. UTF-16 with a mark is converted; anything
/// else that is not UTF-8 is an InputError that names the line.
std::string read_text_file(const fs::path& path);

/// Replaces the file in one step, so that no reader sees half of it.
void write_file(const fs::path& path, std::string_view bytes);

}  // namespace ebb
