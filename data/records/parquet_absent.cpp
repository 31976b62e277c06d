#include "core/error.h"
#include "data/records/formats.h"

namespace ebb::records {

void read_parquet(const fs::path& file, const RecordVisitor&, const ColumnFilter&,
                  const ReadProgress&) {
  throw InputError(file.string(),
                   ": this build cannot read Parquet; build with Arrow C++ and -DEBB_PARQUET=ON, "
                   "or save the data as JSON Lines");
}

}  // namespace ebb::records
