#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "data/records/text_stream.h"

namespace ebb::records {

constexpr size_t kMaxCsvColumns = 100'000;

struct CsvRow {
  std::string origin;
  std::vector<std::string> cells;
  std::set<char> separators;  ///< Those that stood between the cells.
  bool padded = true;         ///< Spaces were skipped after each of them.
};

/// Splits a file into rows by RFC 4180. A quote inside an unquoted cell is plain text.
class CsvRows {
 public:
  explicit CsvRows(const fs::path& file, const ReadProgress& progress = nullptr);

  /// The separator from a first line such as "sep=;", which is not a row.
  std::optional<char> declared_separator() const { return declared_separator_; }

  /// The next row that holds more than spaces and separators. Each of `separators` ends a cell.
  std::optional<CsvRow> next(std::string_view separators, bool skip_padding);

 private:
  std::string read_plain_cell(std::string_view separators);
  std::string read_quoted_cell(std::string_view separators);
  bool at_cell_end(std::string_view separators);

  TextStream text_;
  std::optional<char> declared_separator_;
};

}  // namespace ebb::records
