#include "model/hub/partial_blob.h"

#include <fcntl.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <chrono>
#include <climits>
#include <csignal>
#include <random>
#include <vector>

#include "core/error.h"

namespace ebb::detail {
namespace {

constexpr const char* kIncomplete = ".incomplete";
constexpr std::chrono::minutes kAbandonedAfter{10};

std::string prefix_of_this_machine(const fs::path& target) {
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  return concat(target.string(), ".ebb.", host.data(), "+");
}

/// Whether a file is a download of `blob` that nobody writes any more. Of another machine's, only
/// its age can tell.
bool is_abandoned(const std::string& file, const fs::path& blob) {
  if (file == blob.string() + kIncomplete) return true;
  if (!file.starts_with(blob.string() + ".ebb.")) return false;
  if (const std::string prefix = prefix_of_this_machine(blob); file.starts_with(prefix)) {
    const auto writer = static_cast<pid_t>(std::strtol(file.c_str() + prefix.size(), nullptr, 10));
    if (writer > 0 && kill(writer, 0) != 0 && errno == ESRCH) return true;
  }
  std::error_code gone;
  const fs::file_time_type written = fs::last_write_time(file, gone);
  return !gone && fs::file_time_type::clock::now() - written > kAbandonedAfter;
}

std::vector<fs::path> abandoned_downloads(const fs::path& blob) {
  std::vector<fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(blob.parent_path())) {
    if (is_abandoned(entry.path(), blob)) files.push_back(entry);
  }
  return files;
}

/// A blob is never checked again, so a power cut must not leave one with holes.
void flush_to_disk(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  const int cause = descriptor >= 0 && fsync(descriptor) == 0 ? 0 : errno;
  if (descriptor >= 0) close(descriptor);
  if (cause != 0 && cause != EINVAL) {  // Which is from a file system that cannot flush.
    throw fs::filesystem_error("fsync", file, {cause, std::generic_category()});
  }
}

}  // namespace

fs::path private_name_beside(const fs::path& target) {
  return concat(prefix_of_this_machine(target), getpid(), ".", std::random_device()(), kIncomplete);
}

PartialBlob::PartialBlob(fs::path blob)
    : blob_(std::move(blob)), path_(private_name_beside(blob_)) {
  fs::create_directories(blob_.parent_path());
  for (const fs::path& earlier : abandoned_downloads(blob_)) {
    std::error_code taken_by_another;
    fs::rename(earlier, path_, taken_by_another);
    if (taken_by_another) continue;
    // An old time would let the next machine take the file over again.
    fs::last_write_time(path_, fs::file_time_type::clock::now(), taken_by_another);
    break;
  }
}

PartialBlob::~PartialBlob() {
  std::error_code ignored;
  if (fs::exists(blob_, ignored)) {
    fs::remove(path_, ignored);
  } else {
    fs::rename(path_, blob_.string() + kIncomplete, ignored);
  }
}

void PartialBlob::publish() const {
  flush_to_disk(path_);
  // Replacing a blob would break the readers that another machine has on it.
  if (!fs::exists(blob_)) fs::rename(path_, blob_);
  std::error_code ignored;
  for (const fs::path& leftover : abandoned_downloads(blob_)) fs::remove(leftover, ignored);
}

}  // namespace ebb::detail
