#pragma once

#include <string_view>

#include "data/records/records.h"

/// The reader of each format. `for_each_record` chooses among them.
namespace ebb::records {

/// Those that a table may use without naming one.
constexpr std::string_view kSeparators = ",;\t|";

/// Where a record stands in a file of columns. The first row is 1.
inline std::string row_origin(const fs::path& file, uint64_t row) {
  return file.string() + ": row " + std::to_string(row);
}

/// What a file that is a single JSON object stands for.
enum class LoneObject { kOneRecord, kMayHoldRecords };

/// Reads an array of objects, or objects one after another.
void read_json(const fs::path& file, LoneObject lone_object, const RecordVisitor& visit,
               const ReadProgress& progress = nullptr);

/// Visits the list of records or the columns that `object` holds. False if it is itself a record.
bool read_lone_object(Json& object, const fs::path& file, const RecordVisitor& visit);

/// `usual_separator` is that of the file's extension, and serves where the header shows none.
void read_csv(const fs::path& file, char usual_separator, const RecordVisitor& visit,
              const ReadProgress& progress = nullptr);

void read_parquet(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                  const ReadProgress& progress = nullptr);

}  // namespace ebb::records
