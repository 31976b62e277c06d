#include "data/records/records.h"

#include <algorithm>
#include <array>

#include "core/error.h"
#include "core/text.h"
#include "data/records/formats.h"
#include "data/records/text_stream.h"

namespace ebb {
namespace {

using records::LoneObject;

struct Unreadable {
  std::string_view signature;
  std::string_view refusal;
};

constexpr size_t kSignatureBytes = 64;
constexpr std::string_view kCompressed = "is compressed; unpack it first";
constexpr std::string_view kArrow = "is an Arrow file; save it as Parquet or JSON Lines";
constexpr std::string_view kWebPage = "is a web page; download the raw file";
constexpr auto kUnreadable = std::to_array<Unreadable>({
    {"\x1F\x8B", kCompressed},
    {"\x28\xB5\x2F\xFD", kCompressed},
    {"\x04\x22\x4D\x18", kCompressed},
    {"\3757zXZ", kCompressed},
    {"7z\xBC\xAF", kCompressed},
    {"BZh9", kCompressed},
    {"PK\x03\x04", "is a spreadsheet or a ZIP archive; save it as CSV, or unpack it"},
    {"\xD0\xCF\x11\xE0", "is a spreadsheet; save it as CSV"},
    {"ARROW1", kArrow},
    {"\xFF\xFF\xFF\xFF", kArrow},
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
  std::ifstream bytes = open_file(file);
  return read_bytes(bytes, kSignatureBytes, file);
}

void read_by_content(const fs::path& file, const RecordVisitor& visit,
                     const ReadProgress& progress) {
  records::TextStream text(file);
  text.skip(" \n");
  const std::string_view line = text.ahead().substr(0, text.ahead().find('\n'));
  if (line.empty() || line.starts_with('{') || line.starts_with('[')) {
    return records::read_json(file, LoneObject::kMayHoldRecords, visit, progress);
  }
  require_input(line.find_first_of(records::kSeparators) != std::string_view::npos, file.string(),
                ": cannot tell the format; expected JSON Lines, JSON, Parquet, or CSV with a "
                "header. A table of one column needs a name that ends in .csv");
  records::read_csv(file, ',', visit, progress);
}

}  // namespace

std::string lower_case_extension(const fs::path& file) { return lower_case(file.extension()); }

void for_each_record(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                     const ReadProgress& progress) {
  const std::string start = read_signature(file);
  for (const auto& [signature, refusal] : kUnreadable) {
    require_input(!start.starts_with(signature), file.string(), ": ", refusal);
  }
  const std::string extension = lower_case_extension(file);
  if (extension == ".parquet" || start.starts_with(kParquetSignature)) {
    records::read_parquet(file, visit, wanted, progress);
  } else if (extension == ".jsonl" || extension == ".ndjson") {
    records::read_json(file, LoneObject::kOneRecord, visit, progress);
  } else if (extension == ".json") {
    records::read_json(file, LoneObject::kMayHoldRecords, visit, progress);
  } else if (extension == ".csv" || extension == ".tsv") {
    records::read_csv(file, extension == ".csv" ? ',' : '\t', visit, progress);
  } else {
    read_by_content(file, visit, progress);
  }
}

}  // namespace ebb
