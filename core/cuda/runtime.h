#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

/// What Ebb needs of CUDA beyond LibTorch's device-neutral API. All act on the current GPU.
/// A build without CUDA has a twin that finds no GPU.
namespace ebb::cuda {

int device_count();

/// Why `device_count` is 0.
std::string absence_reason();

/// Makes this GPU the current one.
void select_device(int index);

std::string device_name();

bool is_hopper();

int multiprocessors();

/// The `cudaStream_t` that LibTorch is issuing work on.
void* current_stream();

struct MemoryUse {
  int64_t used = 0;
  int64_t total = 0;
};

/// The driver's figures, which include the context and LibTorch's cache.
MemoryUse memory_use();

/// Caps what LibTorch's allocator may hold beyond what it did at `select_device`. At the cap it
/// gives cached blocks back before it fails.
void limit_allocator(int64_t bytes);

/// The bytes of the tensors that are alive in LibTorch's allocator.
int64_t allocated_bytes();

/// Whether that allocator maps its memory page by page, which is Ebb's default.
bool has_expandable_segments();

/// The most that LibTorch's allocator has held since this was last called.
int64_t take_allocator_peak();

/// Returns LibTorch's cached blocks to the driver. Synchronises the device.
void empty_cache();

void synchronize();

/// Queues `work` on the current stream. It runs on a thread of the driver's, and may neither throw
/// nor call CUDA.
void queue_on_host(std::function<void()> work);

int64_t page_bytes();
void* reserve_addresses(int64_t bytes);
void free_addresses(void* start, int64_t bytes);

/// False if the GPU has too little memory left.
bool map_pages(void* start, int64_t bytes);
void unmap_pages(void* start, int64_t bytes);

void pin(void* start, int64_t bytes);
void unpin(void* start);

/// CUDA graphs that share their scratch memory, and so must not run at the same time.
class GraphPool {
 public:
  /// Runs `work` once, and returns a function that runs the same kernels again in one launch.
  /// `work` may keep none of the tensors that it makes.
  std::function<void()> run_and_capture(const std::function<void()>& work);

 private:
  struct State;
  std::shared_ptr<State> state_;
};

}  // namespace ebb::cuda
