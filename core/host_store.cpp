#include "core/host_store.h"

#include <sys/mman.h>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "core/host_memory.h"
#include "core/log.h"
#include "core/stream_observer.h"
#include "core/text.h"

namespace ebb {

HostStore::HostStore(at::Device device, int64_t budget_bytes)
    : pinned_(device.is_cuda()),
      budget_bytes_(budget_bytes),
      used_bytes_(std::make_shared<std::atomic<int64_t>>(0)) {}

Tensor HostStore::allocate(int64_t bytes) {
  if (bytes == 0) return at::empty({0}, at::kByte);
  require(bytes <= budget_bytes_ - used_bytes(), "the host store needs ",
          format_bytes(used_bytes() + bytes), ", but its budget is ", format_bytes(budget_bytes_));
  const std::shared_ptr<void> memory(map_host_memory(bytes, PROT_READ | PROT_WRITE),
                                     [bytes](void* start) { munmap(start, bytes); });
  if (pinned_) {
    // LibTorch's threads fault the pages in several times faster than the driver's one would.
    at::from_blob(memory.get(), {bytes}, at::kByte).fill_(0);
    cuda::pin(memory.get(), bytes);
  }
  if (auto* observer = detail::stream_observer) {
    observer->on_map(memory.get(), detail::StreamObserver::Memory::kHostStore);
  }
  *used_bytes_ += bytes;
  const auto give_back = [memory, bytes, pinned = pinned_, used = used_bytes_](void* start) {
    if (auto* observer = detail::stream_observer) observer->on_unmap(start);
    *used -= bytes;
    try {
      if (pinned) cuda::unpin(start);
    } catch (const Error& error) {
      log::error(error.what());
    }
  };
  return at::from_blob(memory.get(), {bytes}, give_back, at::kByte);
}

}  // namespace ebb
