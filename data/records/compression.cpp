#include "data/records/compression.h"

namespace ebb::detail {

std::optional<Compression> compression_of(const fs::path& file) {
  std::ifstream bytes = open_file(file);
  const std::string start = read_bytes(bytes, 4, file);
  if (start.starts_with("\x1F\x8B")) return Compression::kGzip;
  // pzstd starts its files with a skippable frame.
  if (start == "\x28\xB5\x2F\xFD" || start == "\x50\x2A\x4D\x18") return Compression::kZstd;
  return std::nullopt;
}

std::unique_ptr<std::istream> open_decompressed(const fs::path& file,
                                                const ReadProgress& progress) {
  if (const auto compression = compression_of(file)) {
    return decompress(file, *compression, progress);
  }
  return std::make_unique<std::ifstream>(open_file(file));
}

}  // namespace ebb::detail
