#pragma once

#include <chrono>

#include "core/arithmetic.h"
#include "core/files.h"

namespace ebb::detail {

/// A scratch file with direct I/O. It has no name, so it is gone however the process ends.
/// Every failure is an Error that names the folder and the cause.
class DiskFile {
 public:
  /// A transfer that takes longer than `timeout` fails.
  DiskFile(fs::path folder, std::chrono::nanoseconds timeout);
  ~DiskFile();
  DiskFile(const DiskFile&) = delete;
  DiskFile& operator=(const DiskFile&) = delete;

  /// Appends zeros and returns where they start. The disk's room is taken now, so that a full disk
  /// ends a job at its start.
  int64_t append(int64_t bytes);

  /// The ranges and the buffers must be aligned to the disk's blocks.
  void read(Range bytes, char* buffer) const { transfer(bytes, buffer, /*writes=*/false); }
  void write(Range bytes, char* buffer) const { transfer(bytes, buffer, /*writes=*/true); }

 private:
  void transfer(Range bytes, char* buffer, bool writes) const;
  [[noreturn]] void fail(const std::string& action, const std::string& cause) const;

  fs::path folder_;
  std::chrono::nanoseconds timeout_;
  int descriptor_ = -1;
  int64_t size_ = 0;
};

}  // namespace ebb::detail
