#include "model/files/mapped_file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>

#include "core/error.h"

namespace ebb::detail {

MappedFile::MappedFile(const fs::path& file) {
  open_file(file);  // Which says why a folder, a pipe or a device will not do.
  std::error_code failure;
  size_ = fs::file_size(file, failure);
  require_input(!failure, "cannot read ", file.string(), ": ", failure.message());
  if (size_ == 0) return;
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  void* start =
      descriptor < 0 ? MAP_FAILED : mmap(nullptr, size_, PROT_READ, MAP_PRIVATE, descriptor, 0);
  const int cause = errno;
  if (descriptor >= 0) close(descriptor);
  require_input(start != MAP_FAILED, "cannot read ", file.string(), ": ", std::strerror(cause));
  start_.reset(static_cast<char*>(start), [size = size_](char* mapped) { munmap(mapped, size); });
}

}  // namespace ebb::detail
