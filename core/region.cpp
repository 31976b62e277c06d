#include "core/region.h"

#include <sys/mman.h>

#include <cerrno>
#include <cstring>

#include "core/arithmetic.h"
#include "core/cuda/runtime.h"
#include "core/error.h"
#include "core/host_memory.h"
#include "core/log.h"
#include "core/stream_observer.h"
#include "core/text.h"

namespace ebb {
namespace {

using Owner = std::shared_ptr<Region>;

void drop_owner(void* owner) { delete static_cast<Owner*>(owner); }

void map_device_pages(void* start, int64_t bytes) {
  if (cuda::map_pages(start, bytes)) return;
  // Regions share no pages with LibTorch's allocator, which may be sitting on unused ones.
  cuda::empty_cache();
  if (cuda::map_pages(start, bytes)) return;
  const cuda::MemoryUse use = cuda::memory_use();
  throw Error("out of GPU memory: ", format_bytes(bytes), " more are needed, with ",
              format_bytes(use.used), " of ", format_bytes(use.total),
              " in use. Set memory.offload to all, or lower train.microbatch_tokens");
}

void protect_host_pages(void* start, int64_t bytes, int protection) {
  if (mprotect(start, bytes, protection) == 0) return;
  throw Error("cannot map ", format_bytes(bytes), " of memory: ", std::strerror(errno));
}

}  // namespace

Region::Region(at::Device device, int64_t bytes) : device_(device), bytes_(bytes) {
  require(bytes >= 0, "Region: expected a size of 0 or more, got ", bytes);
  const int64_t page = device.is_cuda() ? cuda::page_bytes() : host_page_bytes();
  reserved_bytes_ = round_up(std::max<int64_t>(bytes, 1), page);
  start_ = device.is_cuda() ? cuda::reserve_addresses(reserved_bytes_)
                            : map_host_memory(reserved_bytes_, PROT_NONE);
}

Region::~Region() {
  if (device_.is_cpu()) {
    if (auto* observer = detail::stream_observer; observer != nullptr && has_pages_) {
      observer->synchronize();
      observer->on_unmap(start_);
    }
    munmap(start_, reserved_bytes_);
    return;
  }
  try {
    if (has_pages_) {
      cuda::synchronize();  // Any stream may still be using the pages.
      cuda::unmap_pages(start_, reserved_bytes_);
    }
    cuda::free_addresses(start_, reserved_bytes_);
  } catch (const Error& error) {
    log::error(error.what());
  }
}

std::shared_ptr<Region> Region::reserve(at::Device device, int64_t bytes) {
  return Owner(new Region(device, bytes));
}

std::shared_ptr<Region> Region::zeros(at::Device device, int64_t bytes) {
  Owner region = reserve(device, bytes);
  region->map();
  region->flat().zero_();
  return region;
}

Region* Region::of(const Tensor& tensor) {
  if (!tensor.defined() || !tensor.has_storage()) return nullptr;
  const Owner* owner = tensor.storage().data_ptr().cast_context<Owner>(drop_owner);
  return owner != nullptr ? owner->get() : nullptr;
}

Tensor Region::view(int64_t byte_offset, at::IntArrayRef shape, at::ScalarType dtype) {
  const int64_t end = byte_offset + c10::multiply_integers(shape) * dtype_bytes(dtype);
  require(byte_offset >= 0 && end <= bytes_, "Region::view: bytes ", byte_offset, " to ", end,
          " lie outside a region of ", bytes_);
  return at::for_blob(static_cast<char*>(start_) + byte_offset, shape)
      .context(new Owner(shared_from_this()), drop_owner)
      .options(at::device(device_).dtype(dtype))
      .target_device(device_)
      .make_tensor();
}

Tensor Region::flat(at::ScalarType dtype) { return view(0, {bytes_ / dtype_bytes(dtype)}, dtype); }

void Region::map() {
  if (resident_) return;
  finish_release();
  if (device_.is_cuda()) {
    map_device_pages(start_, reserved_bytes_);
  } else {
    protect_host_pages(start_, reserved_bytes_, PROT_READ | PROT_WRITE);
    if (auto* observer = detail::stream_observer) {
      observer->on_map(start_, detail::StreamObserver::Memory::kRegion);
    }
  }
  resident_ = has_pages_ = true;
}

void Region::release(const Event& last_use) {
  if (!resident_) return;
  resident_ = false;
  last_use_ = last_use;
  if (last_use_.done()) finish_release();
}

void Region::finish_release() {
  if (resident_ || !has_pages_) return;
  last_use_.wait();  // Unmapping is not ordered on any stream.
  if (device_.is_cuda()) {
    cuda::unmap_pages(start_, reserved_bytes_);
  } else {
    if (auto* observer = detail::stream_observer) observer->on_unmap(start_);
    madvise(start_, reserved_bytes_, MADV_DONTNEED);
    protect_host_pages(start_, reserved_bytes_, PROT_NONE);
  }
  has_pages_ = false;
}

bool is_resident(const Tensor& tensor) {
  const Region* region = Region::of(tensor);
  return region == nullptr || region->resident();
}

bool is_placeholder(const Tensor& tensor) {
  const Region* region = Region::of(tensor);
  return region != nullptr && region->is_placeholder;
}

HeldElements held_elements(const Tensor& flat) {
  const Range all{0, flat.numel()};
  if (is_resident(flat)) return {all, flat};
  const Region& region = *Region::of(flat);
  require(region.stored != nullptr,
          "held_elements: the tensor was released, and is stored nowhere");
  const RegionBytes store = region.stored();
  const int64_t offset =
      static_cast<const char*>(flat.const_data_ptr()) - static_cast<char*>(region.start());
  const Tensor values = store.bytes.view(flat.scalar_type());
  const int64_t first = (store.first - offset) / flat.element_size();
  const Range held = all.intersect({first, first + values.numel()});
  if (held.size() == 0) return {};
  return {held, part_of(values, held.shifted(-first))};
}

void require_resident(const Tensor& tensor, std::string_view operation, std::string_view what) {
  require(is_resident(tensor), operation, ": needs ", what,
          " on the device, but found it offloaded or freed");
}

}  // namespace ebb
