#pragma once

#include <cstdint>
#include <set>

#include "data/records/records.h"

namespace arrow {
class RecordBatch;
}

namespace ebb::detail {

/// Turns the record batches of one Parquet or Arrow file into records.
class ArrowRows {
 public:
  ArrowRows(fs::path file, ColumnFilter wanted)
      : file_(std::move(file)), wanted_(std::move(wanted)) {}

  /// Declares the file's next top-level column, and returns whether its values are needed.
  bool add_column(const std::string& name);

  /// `batch` holds only the columns that are needed. The others read as null.
  void visit_batch(const arrow::RecordBatch& batch, const RecordVisitor& visit);

  int64_t visited() const { return visited_; }

 private:
  struct Column {
    std::string name;
    bool wanted;
  };

  Json make_record(const arrow::RecordBatch& batch, int64_t row, const std::string& origin) const;

  fs::path file_;
  ColumnFilter wanted_;
  std::vector<Column> columns_;
  std::set<std::string> names_;
  int64_t visited_ = 0;
};

}  // namespace ebb::detail
