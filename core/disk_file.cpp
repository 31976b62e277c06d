#include "core/disk_file.h"

#include <aio.h>
#include <fcntl.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <tuple>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace ebb::detail {

DiskFile::DiskFile(fs::path folder, std::chrono::nanoseconds timeout)
    : folder_(std::move(folder)), timeout_(timeout) {
  std::error_code failure;
  fs::create_directories(folder_, failure);
  std::string name = folder_ / "ebb-state-XXXXXX";
  if (!failure) descriptor_ = mkostemp(name.data(), O_CLOEXEC);
  require_input(descriptor_ >= 0, "memory.disk_path: cannot make a file in ", folder_.string(),
                ": ", failure ? failure.message() : std::strerror(errno));
  unlink(name.c_str());
  if (fcntl(descriptor_, F_SETFL, O_DIRECT) != 0) {
    log::warning("memory.disk_path: ", folder_.string(),
                 " has no direct I/O, so offloaded state also takes room in the page cache");
  }
}

DiskFile::~DiskFile() { close(descriptor_); }

int64_t DiskFile::append(int64_t bytes) {
  int cause = EINTR;
  while (cause == EINTR) cause = bytes > 0 ? posix_fallocate(descriptor_, size_, bytes) : 0;
  if (cause != 0) fail("take " + format_bytes(size_ + bytes), std::strerror(cause));
  return std::exchange(size_, size_ + bytes);
}

void DiskFile::transfer(Range bytes, char* buffer, bool writes) const {
  using Clock = std::chrono::steady_clock;
  const std::string action = writes ? "write offloaded state" : "read offloaded state";
  const Clock::time_point deadline = Clock::now() + timeout_;
  for (int64_t done = 0; done < bytes.size();) {
    auto request = std::make_unique<aiocb>();
    request->aio_fildes = descriptor_;
    request->aio_offset = bytes.begin + done;
    request->aio_buf = buffer + done;
    request->aio_nbytes = bytes.size() - done;
    request->aio_sigevent.sigev_notify = SIGEV_NONE;
    if ((writes ? aio_write : aio_read)(request.get()) != 0) fail(action, std::strerror(errno));
    while (aio_error(request.get()) == EINPROGRESS) {
      if (Clock::now() > deadline) {
        std::ignore = request.release();  // The C library writes to it when the disk answers.
        fail(action, concat("the disk has not answered for ",
                            std::chrono::duration<double>(timeout_).count(),
                            " s, which is parallel.timeout_seconds"));
      }
      const aiocb* awaited = request.get();
      const timespec patience{.tv_sec = 1};
      aio_suspend(&awaited, 1, &patience);
    }
    const int cause = aio_error(request.get());
    const ssize_t count = aio_return(request.get());
    if (count <= 0) fail(action, cause != 0 ? std::strerror(cause) : "the file has been cut short");
    done += count;
  }
}

void DiskFile::fail(const std::string& action, const std::string& cause) const {
  throw Error("memory.disk_path: cannot ", action, " in ", folder_.string(), ": ", cause,
              ". The run's checkpoints are untouched, and the same command resumes");
}

}  // namespace ebb::detail
