// The twin of runtime.cpp in a build without CUDA.
#include "core/cuda/runtime.h"
#include "core/error.h"

namespace ebb::cuda {
namespace {

[[noreturn]] void absent() { throw Error(absence_reason()); }

}  // namespace

int device_count() { return 0; }
std::string absence_reason() { return "this build of Ebb has no CUDA code"; }

void select_device(int) { absent(); }
std::string device_name() { absent(); }
bool is_hopper() { absent(); }
int multiprocessors() { absent(); }
void* current_stream() { absent(); }
MemoryUse memory_use() { absent(); }
void limit_allocator(int64_t) { absent(); }
int64_t allocated_bytes() { absent(); }
bool has_expandable_segments() { absent(); }
int64_t take_allocator_peak() { absent(); }
void empty_cache() { absent(); }
void synchronize() { absent(); }
// NOLINTNEXTLINE(performance-unnecessary-value-param)
void queue_on_host(std::function<void()>) { absent(); }
int64_t page_bytes() { absent(); }
void* reserve_addresses(int64_t) { absent(); }
void free_addresses(void*, int64_t) { absent(); }
bool map_pages(void*, int64_t) { absent(); }
void unmap_pages(void*, int64_t) { absent(); }
void pin(void*, int64_t) { absent(); }
void unpin(void*) { absent(); }
std::function<void()> GraphPool::run_and_capture(const std::function<void()>&) { absent(); }

}  // namespace ebb::cuda
