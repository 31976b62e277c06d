#include "data/records/records.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "data/records/arrow_ipc.h"
#include "data/records/compression.h"
#include "data/records/formats.h"
#include "data/records/text_stream.h"

namespace ebb {
namespace {

using records::LoneObject;

struct Unreadable {
  std::string_view signature;
  std::string_view refusal;
};

constexpr size_t kSignatureBytes = 512;
constexpr size_t kTarSignatureOffset = 257;
constexpr std::streamsize kMaxVerifiedBytes = std::streamsize{256} << 20;
constexpr std::string_view kCompressed =
    "is compressed, but not with gzip or zstd; unpack it first";
constexpr std::string_view kCompressedTwice = "is compressed twice; unpack it first";
constexpr std::string_view kWebPage = "is a web page; download the raw file";
constexpr auto kUnreadable = std::to_array<Unreadable>({
    {"\x1F\x8B", kCompressedTwice},
    {"\x28\xB5\x2F\xFD", kCompressedTwice},
    {"\x04\x22\x4D\x18", kCompressed},
    {"\3757zXZ", kCompressed},
    {"7z\xBC\xAF", kCompressed},
    {"BZh9", kCompressed},
    {"PK\x03\x04", "is a spreadsheet or a ZIP archive; save it as CSV, or unpack it"},
    {"\xD0\xCF\x11\xE0", "is a spreadsheet; save it as CSV"},
    {"<!DOCTYPE html", kWebPage},
    {"<!doctype html", kWebPage},
    {"version https://git-lfs", "is a Git LFS pointer, not the data; run `git lfs pull`"},
    {"```", "starts with a Markdown code fence; remove the fences"},
});

/// The control character that follows the magic word sets it apart from text.
constexpr std::string_view kParquetSignature = "PAR1\x15";

std::string read_signature(const fs::path& file) {
  std::error_code ignored;
  require_input(!fs::is_directory(file, ignored), file.string(),
                ": is a folder; name the files in it, as in ", (file / "*.parquet").string());
  require_input(!fs::is_other(file, ignored), file.string(),
                ": is a pipe or a device; save the data in a file");
  return read_bytes(*detail::open_decompressed(file), kSignatureBytes, file);
}

void refuse_unreadable(const fs::path& file, std::string_view start) {
  for (const auto& [signature, refusal] : kUnreadable) {
    require_input(!start.starts_with(signature), file.string(), ": ", refusal);
  }
  const bool is_tar = start.find("ustar", kTarSignatureOffset) == kTarSignatureOffset &&
                      start.find('\0') != std::string_view::npos;
  require_input(!is_tar, file.string(), ": is a tar archive; unpack it first");
}

void read_by_content(const fs::path& file, const RecordVisitor& visit,
                     const ReadProgress& progress) {
  records::TextStream text(file);
  text.skip(" \n");
  const std::string_view line = text.ahead().substr(0, text.ahead().find('\n'));
  if (line.empty() || line.starts_with('{') || line.starts_with('[')) {
    return records::read_json(file, LoneObject::kMayHoldRecords, visit, progress);
  }
  require_input(
      line.find_first_of(records::kSeparators) != std::string_view::npos, file.string(),
      ": cannot tell the format; expected JSON Lines, JSON, Parquet, Arrow, or CSV with a "
      "header. A table of one column needs a name that ends in .csv");
  records::read_csv(file, ',', visit, progress);
}

void read_text(const fs::path& file, const std::string& extension, const RecordVisitor& visit,
               const ReadProgress& progress) {
  if (extension == ".jsonl" || extension == ".ndjson") {
    records::read_json(file, LoneObject::kOneRecord, visit, progress);
  } else if (extension == ".json") {
    records::read_json(file, LoneObject::kMayHoldRecords, visit, progress);
  } else if (extension == ".csv" || extension == ".tsv") {
    records::read_csv(file, extension == ".csv" ? ',' : '\t', visit, progress);
  } else {
    read_by_content(file, visit, progress);
  }
}

/// A checksum comes after the text that it covers, so damage usually shows first as a syntax error.
void read_compressed_text(const fs::path& file, const std::string& extension,
                          const RecordVisitor& visit, const ReadProgress& progress) {
  try {
    read_text(file, extension, visit, progress);
  } catch (const InputError&) {
    detail::open_decompressed(file)->ignore(kMaxVerifiedBytes);
    throw;
  }
}

}  // namespace

std::string lower_case_extension(const fs::path& file) {
  const std::string last = lower_case(file.extension());
  const bool names_codec = last == ".gz" || last == ".gzip" || last == ".zst" || last == ".zstd";
  return names_codec ? lower_case(file.stem().extension()) : last;
}

void for_each_record(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                     const ReadProgress& progress) {
  const std::string start = read_signature(file);
  refuse_unreadable(file, start);
  const std::string extension = lower_case_extension(file);
  const bool is_arrow = extension == ".arrow" || extension == ".feather" ||
                        start.starts_with(detail::kArrowFileSignature) ||
                        start.starts_with(detail::kArrowStreamSignature);
  const bool is_parquet = extension == ".parquet" || start.starts_with(kParquetSignature);
  if (detail::compression_of(file)) {
    require_input(!is_arrow && !is_parquet, file.string(), ": is a compressed ",
                  is_arrow ? "Arrow" : "Parquet", " file; unpack it first");
    read_compressed_text(file, extension, visit, progress);
  } else if (is_arrow) {
    detail::read_arrow(file, visit, wanted, progress);
  } else if (is_parquet) {
    records::read_parquet(file, visit, wanted, progress);
  } else {
    read_text(file, extension, visit, progress);
  }
}

}  // namespace ebb
