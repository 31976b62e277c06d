#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/json.h"

namespace ebb {

/// `origin` says where the record stands, for messages: "train.jsonl:12".
using RecordVisitor = std::function<void(const Json& record, const std::string& origin)>;

/// Whether a top-level column is needed. A reader may leave out the others.
using ColumnFilter = std::function<bool(const std::string& name)>;

/// Receives the share of a file that has been read, from 0 to 1.
using ReadProgress = std::function<void(double share)>;

/// The files that names and globs stand for: in the order given, and sorted within a glob. One that
/// matches nothing is an InputError.
std::vector<fs::path> find_data_files(const std::vector<fs::path>& patterns);

/// The extension that names the format: ".jsonl" for "TRAIN.JSONL" and for "train.jsonl.gz".
std::string lower_case_extension(const fs::path& file);

/// Visits each record of a JSON Lines, JSON, CSV, Parquet or Arrow file, as an object. Text may be
/// compressed with gzip or zstd. A column that `wanted` rejects may read as null.
void for_each_record(const fs::path& file, const RecordVisitor& visit,
                     const ColumnFilter& wanted = nullptr, const ReadProgress& progress = nullptr);

}  // namespace ebb
