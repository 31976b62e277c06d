#include "core/durable_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/crc32c.h"

namespace ebb {
namespace {

constexpr int64_t kFlushBytes = 64 << 20;

void sync_path(const fs::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  // Some file systems cannot sync a folder, and need not.
  const bool synced = descriptor >= 0 && (fsync(descriptor) == 0 || errno == EINVAL);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  if (!synced) throw write_error(path, cause);
}

fs::path discarded_name(const fs::path& folder) { return folder.string() + ".discarded"; }

}  // namespace

Error write_error(const fs::path& path, int cause) {
  const bool full = cause == ENOSPC || cause == EDQUOT || cause == EFBIG;
  return Error("cannot write ", path.string(), ": ", std::strerror(cause),
               full ? ". Make room there, or raise the limit, and run the same command again" : "");
}

DurableFile::DurableFile(fs::path path, Mode mode)
    : path_(std::move(path)),
      descriptor_(open(
          path_.c_str(),
          O_WRONLY | O_CREAT | O_CLOEXEC | (mode == Mode::kAppend ? O_APPEND : O_TRUNC), 0666)) {
  if (descriptor_ < 0) throw write_error(path_, errno);
}

DurableFile::~DurableFile() { close(descriptor_); }

void DurableFile::write(std::string_view bytes) {
  written_ = {written_.bytes + std::ssize(bytes), crc32c(bytes, written_.crc32c)};
  while (!bytes.empty()) {
    const ssize_t count = ::write(descriptor_, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR) throw write_error(path_, errno);
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  // The disk starts on a large file while the rest is still being made, and `sync` reports
  // failures.
  if (written_.bytes - flushed_bytes_ < kFlushBytes) return;
  sync_file_range(descriptor_, flushed_bytes_, 0, SYNC_FILE_RANGE_WRITE);
  flushed_bytes_ = written_.bytes;
}

FileSum DurableFile::sync() {
  if (fsync(descriptor_) != 0) throw write_error(path_, errno);
  return written_;
}

FileSum sum_of_file(const fs::path& path) {
  std::ifstream file = open_file(path);
  FileSum sum;
  for (std::string piece; !(piece = read_bytes(file, 1 << 20, path)).empty();) {
    sum = {sum.bytes + std::ssize(piece), crc32c(piece, sum.crc32c)};
  }
  return sum;
}

void publish_folder(const fs::path& partial, const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(partial))
    sync_path(entry);
  sync_path(partial);
  fs::remove_all(discarded_name(folder));
  if (fs::exists(folder)) fs::rename(folder, discarded_name(folder));
  fs::rename(partial, folder);
  sync_path(fs::absolute(folder).parent_path());
  fs::remove_all(discarded_name(folder));
}

void discard_folder(const fs::path& folder) {
  fs::remove_all(discarded_name(folder));
  fs::rename(folder, discarded_name(folder));
  fs::remove_all(discarded_name(folder));
}

}  // namespace ebb
