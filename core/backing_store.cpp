#include "core/backing_store.h"

#include <sys/mman.h>

#include "core/host_memory.h"

namespace ebb::detail {
namespace {

struct Handle {
  std::shared_ptr<const BackingStore> store;
  void* start;
  int64_t reserved_bytes;
};

void drop_handle(void* context) {
  const std::unique_ptr<Handle> handle(static_cast<Handle*>(context));
  munmap(handle->start, handle->reserved_bytes);
}

}  // namespace

Tensor handle_of(std::shared_ptr<const BackingStore> store, int64_t bytes) {
  const int64_t reserved = std::max<int64_t>(bytes, 1);
  void* start = map_host_memory(reserved, PROT_NONE);
  return at::for_blob(start, {bytes})
      .context(new Handle{std::move(store), start, reserved}, drop_handle)
      .options(at::dtype(at::kByte))
      .make_tensor();
}

std::optional<BackedBytes> backing_of(const Tensor& tensor) {
  const Handle* handle = tensor.storage().data_ptr().cast_context<Handle>(drop_handle);
  if (handle == nullptr) return std::nullopt;
  const Range elements = Range{0, tensor.numel()}.shifted(tensor.storage_offset());
  return {{handle->store,
           {elements.begin * tensor.element_size(), elements.end * tensor.element_size()}}};
}

Tensor in_memory(const Tensor& tensor) {
  const std::optional<BackedBytes> backed = backing_of(tensor);
  if (!backed) return tensor;
  const int64_t room = backed->bytes.size() + 2 * BackingStore::kBlockBytes;
  const std::shared_ptr<char> buffer(
      static_cast<char*>(map_host_memory(room, PROT_READ | PROT_WRITE)),
      [room](char* start) { munmap(start, room); });
  backed->store->read(backed->bytes, buffer.get());
  return at::from_blob(
      buffer.get() + backed->bytes.begin % BackingStore::kBlockBytes, tensor.sizes(),
      [buffer](void*) {}, tensor.scalar_type());
}

}  // namespace ebb::detail
