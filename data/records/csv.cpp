#include <algorithm>
#include <sstream>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "data/records/csv_rows.h"
#include "data/records/formats.h"

namespace ebb::records {
namespace {

/// Every record repeats the names.
constexpr size_t kMaxNameBytes = 1024;

std::string name_of(char separator) {
  return separator == '\t' ? "a tab" : concat("'", separator, "'");
}

std::string trim(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t") + 1 - first);
}

std::vector<std::string> column_names(const CsvRow& header) {
  std::vector<std::string> names;
  std::set<std::string> seen;
  for (const std::string& cell : header.cells) {
    const std::string& name = names.emplace_back(trim(cell));
    require_input(name.size() <= kMaxNameBytes, header.origin, ": a column's name is over ",
                  kMaxNameBytes, " bytes; the first row must name the columns");
    require_input(name.empty() || seen.insert(name).second, header.origin,
                  ": two columns are named '", name, "'");
  }
  return names;
}

Json make_record(const std::vector<std::string>& names, CsvRow& row) {
  JsonMembers members;
  for (size_t column = 0; column < names.size(); ++column) {
    if (!names[column].empty()) {
      members.emplace_back(names[column], std::move(row.cells[column]));
    } else if (column > 0) {  // pandas and R put row numbers in a first column without a name.
      require_input(trim(row.cells[column]).empty(), row.origin, ": column ", column + 1,
                    " has a value but no name; the first row must name the columns");
    }
  }
  return make_json_object(std::move(members));
}

/// Many programs write TSV without quoting, so a quote that starts a cell may be plain text. A
/// later cell that ends with a quote then merges the rows between them. That is likely where each
/// line of a row would be a whole row by itself.
bool may_be_several_rows(const CsvRow& row) {
  if (std::ranges::none_of(row.cells, [](const std::string& cell) {
        return cell.find('\n') != std::string::npos;
      })) {
    return false;
  }
  std::istringstream lines(join(row.cells, "\t"));
  for (std::string line; std::getline(lines, line);) {
    const size_t text = line.find_first_not_of(" \t");
    if (text == std::string::npos) continue;
    // A line whose tabs all come first is more likely indented code.
    const bool is_indented = line.starts_with('\t') && line.find('\t', text) == std::string::npos;
    if (is_indented || std::ranges::count(line, '\t') + 1 != std::ssize(row.cells)) return false;
  }
  return true;
}

void read_table(const fs::path& file, char separator, const RecordVisitor& visit,
                const ReadProgress& progress = nullptr) {
  const std::string_view separators(&separator, 1);
  CsvRows rows(file, progress);
  const std::optional<CsvRow> header = rows.next(separators, /*skip_padding=*/true);
  if (!header) return;
  const std::vector<std::string> names = column_names(*header);
  bool warned = false;
  // A cell's spaces are part of its text, unless the header shows that they are layout.
  while (std::optional<CsvRow> row = rows.next(separators, header->padded)) {
    if (row->cells.size() != names.size()) {
      throw InputError(
          row->origin, ": the row has ", row->cells.size(), " cell(s), but the header (",
          header->origin, ") has ", names.size(),
          ". Put the header first, and quote "
          "text that holds ",
          name_of(separator), " or a line break",
          names.size() == 1 ? ", or name another separator in a first line such as sep=;" : "");
    }
    if (separator == '\t' && !warned && may_be_several_rows(*row)) {
      const std::string doubt =
          row->origin +
          ": a cell starts with a quote that a later line closes, but each of these lines could be "
          "a row. If they are rows, put such cells in quotes and double the quotes in them; if "
          "not, save the file as CSV or JSON Lines";
      // With one column, every cell of several lines looks like this.
      require_input(names.size() == 1, doubt);
      log::warning(doubt);
      warned = true;
    }
    visit(make_record(names, *row), row->origin);
  }
}

bool reads_cleanly(const fs::path& file, char separator) {
  try {
    read_table(file, separator, [](const Json&, const std::string&) {});
    return true;
  } catch (const InputError&) {
    return false;
  }
}

char find_separator(const fs::path& file, char usual) {
  CsvRows rows(file);
  if (rows.declared_separator()) return *rows.declared_separator();
  const std::optional<CsvRow> header = rows.next(kSeparators, /*skip_padding=*/true);
  if (!header || header->separators.empty()) return usual;
  const std::set<char>& found = header->separators;
  if (found.size() == 1) return *found.begin();
  // ".tsv" names the separator, but ".csv" is used for them all.
  if (usual == '\t' && found.contains(usual)) return usual;
  std::vector<std::string> names;
  std::string fitting;
  for (const char separator : found) {
    names.push_back(name_of(separator));
    if (reads_cleanly(file, separator)) fitting += separator;
  }
  require_input(fitting.size() == 1, header->origin, ": the separator could be ",
                join(names, " or "), ", and ", fitting.empty() ? "none" : "more than one",
                " fits every row; name it in a first line such as sep=;");
  return fitting.front();
}

}  // namespace

void read_csv(const fs::path& file, char usual_separator, const RecordVisitor& visit,
              const ReadProgress& progress) {
  read_table(file, find_separator(file, usual_separator), visit, progress);
}

}  // namespace ebb::records
