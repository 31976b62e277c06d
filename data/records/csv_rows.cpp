#include "data/records/csv_rows.h"

#include "core/error.h"

namespace ebb::records {

CsvRows::CsvRows(const fs::path& file, const ReadProgress& progress) : text_(file, progress) {
  constexpr std::string_view kDeclaration = "sep=";
  std::string_view line = text_.ahead();
  line = line.substr(0, line.find('\n'));
  if (line.starts_with('"') && line.ends_with('"')) line = line.substr(1, line.size() - 2);
  if (!line.starts_with(kDeclaration)) return;
  line.remove_prefix(kDeclaration.size());
  require_input(!line.empty() && line[0] != '"' &&
                    line.find_first_not_of(concat(line[0], ' ')) == std::string_view::npos,
                text_.origin(1), ": expected one character after sep=");
  declared_separator_ = line[0];
  read_plain_cell("");
}

std::optional<CsvRow> CsvRows::next(std::string_view separators, bool skip_padding) {
  while (text_.sgetc() != EOF) {
    CsvRow row{.origin = text_.origin(text_.start_record())};
    bool blank = true;
    while (true) {
      const bool quoted = text_.take('"');
      row.cells.push_back(quoted ? read_quoted_cell(separators) : read_plain_cell(separators));
      blank = blank && !quoted && row.cells.back().find_first_not_of(" \t") == std::string::npos;
      const int end = text_.sbumpc();
      if (end == '\n' || end == EOF) break;
      require_input(row.cells.size() < kMaxCsvColumns, row.origin,
                    ": the row is over the limit of ", kMaxCsvColumns, " cells");
      row.separators.insert(static_cast<char>(end));
      if (!(skip_padding && text_.skip(" "))) row.padded = false;
    }
    if (!blank) return row;
  }
  return std::nullopt;
}

bool CsvRows::at_cell_end(std::string_view separators) {
  const int next = text_.sgetc();
  return next == EOF || next == '\n' ||
         separators.find(static_cast<char>(next)) != std::string_view::npos;
}

std::string CsvRows::read_plain_cell(std::string_view separators) {
  std::string cell;
  while (!at_cell_end(separators)) cell += static_cast<char>(text_.sbumpc());
  return cell;
}

std::string CsvRows::read_quoted_cell(std::string_view separators) {
  const int64_t first_line = text_.last_line();
  std::string cell;
  for (int next = text_.sbumpc(); next != '"' || text_.take('"'); next = text_.sbumpc()) {
    if (next == EOF) throw InputError(text_.origin(first_line), ": a quote is never closed");
    cell += static_cast<char>(next);
  }
  if (read_plain_cell(separators).find_first_not_of(" \t") != std::string::npos) {
    throw InputError(text_.origin(first_line), ": a quoted cell ends on line ", text_.last_line(),
                     ", but text follows it; put the whole cell in quotes, and double those in it");
  }
  return cell;
}

}  // namespace ebb::records
