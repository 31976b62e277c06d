#include "data/records/text_stream.h"

#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "data/records/compression.h"

namespace ebb::records {

TextStream::TextStream(const fs::path& file, ReadProgress progress)
    : file_(file),
      decoder_(file, detail::open_decompressed(file, progress)),
      progress_(detail::compression_of(file) ? nullptr : std::move(progress)) {}

std::string_view TextStream::ahead() {
  sgetc();
  return {gptr(), egptr()};
}

bool TextStream::take(char expected) {
  if (sgetc() != traits_type::to_int_type(expected)) return false;
  sbumpc();
  return true;
}

bool TextStream::skip(std::string_view characters) {
  const int64_t start = offset();
  while (sgetc() != EOF && characters.find(*gptr()) != std::string_view::npos) sbumpc();
  return offset() > start;
}

int64_t TextStream::start_record(int64_t max_bytes) {
  record_limit_ = max_bytes;
  record_offset_ = offset();
  record_line_ = next_line();
  return record_line_;
}

int64_t TextStream::last_line() {
  return next_line() - (gptr() != eback() && gptr()[-1] == '\n' ? 1 : 0);
}

int64_t TextStream::next_line() {
  line_ += std::count(counted_to_, gptr(), '\n');
  counted_to_ = gptr();
  return line_;
}

std::string TextStream::unify_line_ends(std::string_view text) {
  std::string unified;
  unified.reserve(text.size());
  for (const char letter : text) {
    if (letter != '\n' || !after_return_) unified += letter == '\r' ? '\n' : letter;
    after_return_ = letter == '\r';
  }
  return unified;
}

TextStream::int_type TextStream::underflow() {
  if (offset() - record_offset_ > record_limit_) {
    throw InputError(origin(record_line_), ": the record is over the limit of ",
                     format_bytes(record_limit_), "; is a quote or a bracket left open?");
  }
  std::string piece = unify_line_ends(decoder_.next_piece());
  if (piece.empty()) return EOF;
  require_text(piece, file_, next_line());
  piece_offset_ = offset();
  if (progress_) {
    std::error_code ignored;
    progress_(std::min(1.0, 1.0 * piece_offset_ / (1.0 + fs::file_size(file_, ignored))));
  }
  piece_ = std::move(piece);
  counted_to_ = piece_.data();
  setg(piece_.data(), piece_.data(), piece_.data() + piece_.size());
  return traits_type::to_int_type(piece_.front());
}

}  // namespace ebb::records
