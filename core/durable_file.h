#pragma once

#include <cstdint>
#include <string_view>

#include "core/error.h"
#include "core/files.h"

/// Writing that survives a crash. A failure is an Error with the file, the cause and the remedy.
namespace ebb {

struct FileSum {
  int64_t bytes = 0;
  uint32_t crc32c = 0;

  bool operator==(const FileSum&) const = default;
};

class DurableFile {
 public:
  enum class Mode { kReplace, kAppend };

  explicit DurableFile(fs::path path, Mode mode = Mode::kReplace);
  ~DurableFile();
  DurableFile(const DurableFile&) = delete;
  DurableFile& operator=(const DurableFile&) = delete;

  void write(std::string_view bytes);

  /// Waits for the disk. Returns the sum of what this object has written.
  FileSum sync();

 private:
  fs::path path_;
  int descriptor_;
  FileSum written_;
  int64_t flushed_bytes_ = 0;
};

/// Reads all of the file.
FileSum sum_of_file(const fs::path& path);

/// Syncs all that `partial` holds, and then puts it in the place of `folder`, which may exist.
void publish_folder(const fs::path& partial, const fs::path& folder);

/// Takes the folder's name away before its files, so that nobody finds a part of it.
void discard_folder(const fs::path& folder);

/// `cause` is an `errno`.
Error write_error(const fs::path& path, int cause);

}  // namespace ebb
