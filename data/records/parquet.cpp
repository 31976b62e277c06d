#include <arrow/record_batch.h>
#include <parquet/arrow/reader.h>

#include <numeric>

#include "data/records/arrow_rows.h"
#include "data/records/arrow_status.h"
#include "data/records/formats.h"

namespace ebb::records {
namespace {

constexpr int64_t kBatchRows = 256;

class ParquetFile {
 public:
  ParquetFile(const fs::path& file, const ColumnFilter& wanted)
      : file_(file), check_(file.string() + ": cannot be read as Parquet"), rows_(file, wanted) {
    // Together these keep a few pages in memory, however large a row group is.
    parquet::ReaderProperties pages;
    pages.enable_buffered_stream();
    pages.set_page_checksum_verification(true);
    parquet::ArrowReaderProperties batches(/*use_threads=*/false);
    batches.set_pre_buffer(false);
    batches.set_batch_size(kBatchRows);
    parquet::arrow::FileReaderBuilder builder;
    check_(builder.OpenFile(file, /*memory_map=*/false, pages));
    reader_ = check_(builder.properties(batches)->Build());
    choose_columns();
  }

  void read(const RecordVisitor& visit, const ReadProgress& progress) {
    std::vector<int> row_groups(reader_->num_row_groups());
    std::iota(row_groups.begin(), row_groups.end(), 0);
    const auto batches = check_(reader_->GetRecordBatchReader(row_groups, wanted_leaves_));
    const int64_t promised = reader_->parquet_reader()->metadata()->num_rows();
    while (const auto batch = check_(batches->Next())) {
      check_(batch->Validate());
      if (progress && rows_.visited() < promised) progress(1.0 * rows_.visited() / promised);
      rows_.visit_batch(*batch, visit);
    }
    require_input(rows_.visited() == promised, file_.string(), ": is damaged: it has ",
                  rows_.visited(), " of its ", promised, " rows");
  }

 private:
  /// Parquet stores each leaf of a nested column apart, and is asked for leaves.
  void choose_columns() {
    const parquet::SchemaDescriptor& schema = *reader_->parquet_reader()->metadata()->schema();
    bool wanted = false;
    for (int leaf = 0; leaf < schema.num_columns(); ++leaf) {
      const parquet::schema::Node* root = schema.GetColumnRoot(leaf);
      if (leaf == 0 || root != schema.GetColumnRoot(leaf - 1)) {
        wanted = rows_.add_column(root->name());
      }
      if (wanted) wanted_leaves_.push_back(leaf);
    }
  }

  fs::path file_;
  detail::ArrowCheck check_;
  detail::ArrowRows rows_;
  std::unique_ptr<parquet::arrow::FileReader> reader_;
  std::vector<int> wanted_leaves_;
};

}  // namespace

void read_parquet(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                  const ReadProgress& progress) {
  ParquetFile(file, wanted).read(visit, progress);
}

}  // namespace ebb::records
