#include "model/hub/file_lock.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

#include "core/log.h"

namespace ebb::hub {
namespace {

[[noreturn]] void throw_lock_error(const fs::path& path, int cause) {
  throw fs::filesystem_error("cannot lock", path, std::error_code(cause, std::generic_category()));
}

/// Zero, or the cause of the failure.
int wait_for_lock(int descriptor, const std::string& what) {
  if (flock(descriptor, LOCK_EX | LOCK_NB) == 0) return 0;
  if (errno == EWOULDBLOCK) log::info("waiting for another process to ", what);
  while (flock(descriptor, LOCK_EX) != 0) {
    if (errno != EINTR) return errno;
  }
  return 0;
}

bool is_file_at(int descriptor, const fs::path& path) {
  struct stat held{};
  struct stat named{};
  return fstat(descriptor, &held) == 0 && stat(path.c_str(), &named) == 0 &&
         held.st_ino == named.st_ino;
}

}  // namespace

FileLock::FileLock(const fs::path& path, const std::string& what, const std::string& verb) {
  fs::create_directories(path.parent_path());
  while (true) {
    descriptor_ = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
    if (descriptor_ < 0) throw_lock_error(path, errno);
    const int cause = wait_for_lock(descriptor_, verb + " " + what);
    // Some holders delete the file as they leave, and a lock on a deleted file keeps nobody out.
    if (cause == 0 && is_file_at(descriptor_, path)) return;
    if (cause == ENOSYS || cause == ENOLCK || cause == EOPNOTSUPP) return;
    close(descriptor_);
    if (cause != 0) throw_lock_error(path, cause);
  }
}

FileLock::~FileLock() { close(descriptor_); }

}  // namespace ebb::hub
