#include <arrow/io/compressed.h>
#include <arrow/io/file.h>
#include <arrow/util/compression.h>

#include <vector>

#include "data/records/arrow_status.h"
#include "data/records/compression.h"

namespace ebb::detail {
namespace {

constexpr size_t kPieceBytes = 1 << 16;

/// Arrow's stream goes on through every member of a gzip file and every frame of a zstd file.
class DecompressedFile : private std::streambuf, public std::istream {
 public:
  DecompressedFile(const fs::path& file, Compression compression, ReadProgress progress)
      : std::istream(this),
        check_(concat(file.string(), ": cannot be decompressed as ",
                      compression == Compression::kGzip ? "gzip" : "zstd",
                      ", so it may be damaged or cut off")),
        progress_(std::move(progress)),
        codec_(check_(arrow::util::Codec::Create(compression == Compression::kGzip
                                                     ? arrow::Compression::GZIP
                                                     : arrow::Compression::ZSTD))),
        file_(check_(arrow::io::ReadableFile::Open(file))),
        size_(check_(file_->GetSize())),
        stream_(check_(arrow::io::CompressedInputStream::Make(codec_.get(), file_))) {
    exceptions(badbit);  // Otherwise the stream would swallow what `underflow` throws.
  }

 private:
  std::streambuf::int_type underflow() override {
    const int64_t count = check_(stream_->Read(std::ssize(piece_), piece_.data()));
    if (count == 0) return EOF;
    if (progress_) progress_(1.0 * check_(file_->Tell()) / (1.0 + size_));
    setg(piece_.data(), piece_.data(), piece_.data() + count);
    return static_cast<unsigned char>(piece_.front());
  }

  ArrowCheck check_;
  ReadProgress progress_;
  std::unique_ptr<arrow::util::Codec> codec_;
  std::shared_ptr<arrow::io::ReadableFile> file_;
  int64_t size_;
  std::shared_ptr<arrow::io::CompressedInputStream> stream_;
  std::vector<char> piece_ = std::vector<char>(kPieceBytes);
};

}  // namespace

std::unique_ptr<std::istream> decompress(const fs::path& file, Compression compression,
                                         const ReadProgress& progress) {
  return std::make_unique<DecompressedFile>(file, compression, progress);
}

}  // namespace ebb::detail
