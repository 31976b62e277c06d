#pragma once

#include <istream>
#include <memory>
#include <optional>

#include "data/records/records.h"

namespace ebb::detail {

enum class Compression { kGzip, kZstd };

/// How the file is compressed, judged by its first bytes and not by its name.
std::optional<Compression> compression_of(const fs::path& file);

/// The file's bytes, decompressed as they are read if `compression_of` knows the file. Reading from
/// a damaged or cut-off file throws an InputError. Only a compressed file reports `progress`.
std::unique_ptr<std::istream> open_decompressed(const fs::path& file,
                                                const ReadProgress& progress = nullptr);

/// The part of `open_decompressed` that needs Arrow.
std::unique_ptr<std::istream> decompress(const fs::path& file, Compression compression,
                                         const ReadProgress& progress);

}  // namespace ebb::detail
