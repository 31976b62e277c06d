#pragma once

#include "data/datasets/row.h"

namespace ebb::detail {

/// Consecutive records of one file, which one thread turns into examples.
struct RecordBatch {
  struct Record {
    Json value;
    std::string origin;  ///< The file and the line or row, for messages.
  };

  datasets::Row row(const Record& record) const { return {record.value, columns, is_table}; }

  datasets::Columns columns;
  bool is_table = false;
  std::vector<Record> records;
};

/// Reads the rule's files in order, and shows the progress. Each file's columns are recognised
/// from its first record. If a file is damaged, the records before the damage are visited before
/// the InputError is thrown. `noun` is what messages call an example.
void for_each_record_batch(const DataRule& rule, datasets::Purpose purpose, const std::string& noun,
                           const std::function<void(RecordBatch)>& visit);

}  // namespace ebb::detail
