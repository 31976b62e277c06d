#include "data/records/arrow_ipc.h"

#include <arrow/buffer.h>
#include <arrow/io/file.h>
#include <arrow/ipc/reader.h>
#include <arrow/memory_pool.h>
#include <arrow/record_batch.h>

#include "data/records/arrow_rows.h"
#include "data/records/arrow_status.h"

namespace ebb::detail {
namespace {

/// A batch with compressed buffers is decompressed whole. Any other is read in place from the map.
constexpr int64_t kMaxDecompressedBatchBytes = int64_t{4} << 30;
constexpr std::string_view kEndOfStream{"\xFF\xFF\xFF\xFF\0\0\0\0", 8};

/// It is never destroyed, since one of Arrow's I/O threads may be the last to let go of a reader.
arrow::MemoryPool* capped_pool() {
  static auto* const pool =
      new arrow::CappedMemoryPool(arrow::default_memory_pool(), kMaxDecompressedBatchBytes);
  return pool;
}

class ArrowFile {
 public:
  ArrowFile(const fs::path& file, const ColumnFilter& wanted)
      : path_(file),
        check_(file.string() + ": cannot be read as Arrow"),
        rows_(file, wanted),
        file_(check_(arrow::io::MemoryMappedFile::Open(file, arrow::io::FileMode::READ))),
        size_(check_(file_->GetSize())) {
    options_.memory_pool = capped_pool();
    options_.use_threads = false;
    options_.ensure_alignment = arrow::ipc::Alignment::kDataTypeSpecificAlignment;
  }

  void read(const RecordVisitor& visit, const ReadProgress& progress) {
    const auto start = check_(file_->Read(std::ssize(kArrowFileSignature)));
    check_(file_->Seek(0));
    if (std::string_view(*start) == kArrowFileSignature) return read_file_format(visit, progress);
    read_stream_format(visit, progress);
  }

 private:
  void read_file_format(const RecordVisitor& visit, const ReadProgress& progress) {
    const auto reader = check_(arrow::ipc::RecordBatchFileReader::Open(file_, options_));
    choose_columns(*reader->schema());
    for (int batch = 0; batch < reader->num_record_batches(); ++batch) {
      if (progress) progress(1.0 * batch / reader->num_record_batches());
      visit_batch(*check_(reader->ReadRecordBatch(batch)), visit);
    }
  }

  void read_stream_format(const RecordVisitor& visit, const ReadProgress& progress) {
    const auto reader = check_(arrow::ipc::RecordBatchStreamReader::Open(file_, options_));
    choose_columns(*reader->schema());
    int64_t done = check_(file_->Tell());
    while (const auto batch = check_(reader->Next())) {
      if (progress) progress(1.0 * done / size_);
      visit_batch(*batch, visit);
      done = check_(file_->Tell());
    }
    // Arrow itself takes the end of the file for the end of the stream, and stops at the first.
    const int64_t end = check_(file_->Tell());
    const int64_t marker = end - std::ssize(kEndOfStream);
    const bool is_closed =
        marker >= done &&
        std::string_view(*check_(file_->ReadAt(marker, end - marker))) == kEndOfStream;
    require_input(is_closed, path_.string(), ": is cut off after row ", rows_.visited(),
                  ", or its writer was not closed");
    require_input(end == size_, path_.string(), ": more follows the Arrow stream that ends at row ",
                  rows_.visited(), "; save each stream as a file of its own");
  }

  void choose_columns(const arrow::Schema& schema) {
    for (int column = 0; column < schema.num_fields(); ++column) {
      if (rows_.add_column(schema.field(column)->name())) wanted_columns_.push_back(column);
    }
  }

  /// The offsets in a batch come straight from the file, so each is checked before it is followed.
  void visit_batch(const arrow::RecordBatch& batch, const RecordVisitor& visit) {
    check_(batch.Validate());
    const auto wanted = check_(batch.SelectColumns(wanted_columns_));
    check_(wanted->ValidateFull());
    rows_.visit_batch(*wanted, visit);
  }

  fs::path path_;
  ArrowCheck check_;
  ArrowRows rows_;
  arrow::ipc::IpcReadOptions options_;
  std::shared_ptr<arrow::io::MemoryMappedFile> file_;
  int64_t size_;
  std::vector<int> wanted_columns_;
};

}  // namespace

void read_arrow(const fs::path& file, const RecordVisitor& visit, const ColumnFilter& wanted,
                const ReadProgress& progress) {
  ArrowFile(file, wanted).read(visit, progress);
}

}  // namespace ebb::detail
