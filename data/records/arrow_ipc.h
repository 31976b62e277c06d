#pragma once

#include <string_view>

#include "data/records/records.h"

namespace ebb::detail {

/// The first bytes of Arrow's file format, which Feather is, and of its stream format, which
/// `datasets` writes.
constexpr std::string_view kArrowFileSignature{"ARROW1\0\0", 8};
constexpr std::string_view kArrowStreamSignature = "\xFF\xFF\xFF\xFF";

/// Reads a file in either of Arrow's IPC formats.
void read_arrow(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                const ReadProgress& progress);

}  // namespace ebb::detail
