#pragma once

#include <string>

#include "core/files.h"

namespace ebb::hub {

/// Holds a lock file against other threads and processes, Python's `filelock` among them. The
/// system releases it if the holder dies. On a file system without locks it holds nothing, so it
/// may only be used to save work.
class FileLock {
 public:
  /// Waits for the lock. `what` names the thing it guards, for the message that explains the wait.
  FileLock(const fs::path& path, const std::string& what, const std::string& verb = "download");
  ~FileLock();
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;

 private:
  int descriptor_ = -1;
};

}  // namespace ebb::hub
