#pragma once

#include <cstdint>
#include <streambuf>
#include <string>
#include <string_view>

#include "core/files.h"
#include "data/records/records.h"

namespace ebb::records {

constexpr int64_t kMaxRecordBytes = int64_t{64} << 20;

/// A text file as checked UTF-8 in which every line ends with "\n". It holds one piece at a time.
/// A gzip or zstd file is decompressed on the way, and the limits apply to what comes out.
class TextStream : public std::streambuf {
 public:
  explicit TextStream(const fs::path& file, ReadProgress progress = nullptr);

  /// The rest of the current piece, which at first is the start of the file. Empty at its end.
  std::string_view ahead();

  /// Takes the next character if it is `expected`.
  bool take(char expected);

  /// Takes as many of `characters` as come next, and says whether there were any.
  bool skip(std::string_view characters);

  /// From here on, reading well over `max_bytes` is an InputError. Returns the line.
  int64_t start_record(int64_t max_bytes = kMaxRecordBytes);

  /// The line of the character that was taken last.
  int64_t last_line();

  /// "file:line".
  std::string origin(int64_t line) const { return file_.string() + ":" + std::to_string(line); }

 protected:
  int_type underflow() override;

 private:
  int64_t next_line();
  int64_t offset() const { return piece_offset_ + (gptr() - eback()); }
  std::string unify_line_ends(std::string_view text);

  fs::path file_;
  TextDecoder decoder_;
  ReadProgress progress_;
  bool after_return_ = false;
  std::string piece_;
  int64_t piece_offset_ = 0;
  char* counted_to_ = nullptr;  ///< The place in the piece that is on `line_`.
  int64_t line_ = 1;
  int64_t record_line_ = 1;
  int64_t record_offset_ = 0;
  int64_t record_limit_ = kMaxRecordBytes;
};

}  // namespace ebb::records
