// What a build without Arrow has in place of the readers that need it.
#ifndef EBB_PARQUET

#include "core/error.h"
#include "data/records/arrow_ipc.h"
#include "data/records/compression.h"
#include "data/records/formats.h"

namespace ebb {
namespace {

[[noreturn]] void refuse(const fs::path& file, const char* format, const char* remedy) {
  throw InputError(file.string(), ": this build cannot read ", format,
                   "; build with Arrow C++ and -DEBB_PARQUET=ON, or ", remedy);
}

}  // namespace

void records::read_parquet(const fs::path& file, const RecordVisitor&, const ColumnFilter&,
                           const ReadProgress&) {
  refuse(file, "Parquet", "save the data as JSON Lines");
}

void detail::read_arrow(const fs::path& file, const RecordVisitor&, const ColumnFilter&,
                        const ReadProgress&) {
  refuse(file, "Arrow files", "save the data as JSON Lines");
}

std::unique_ptr<std::istream> detail::decompress(const fs::path& file, Compression,
                                                 const ReadProgress&) {
  refuse(file, "compressed files", "unpack it first");
}

}  // namespace ebb

#endif
