#include "core/cuda/runtime.h"

#include <ATen/cuda/CUDAContextLight.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <cuda.h>
#include <cuda_runtime_api.h>

#include <atomic>

#include "core/cuda/allocator_settings.h"
#include "core/error.h"
#include "core/log.h"
#include "core/text.h"

namespace ebb::cuda {
namespace {

void check(cudaError_t status, const std::string& action) {
  require(status == cudaSuccess, "CUDA could not ", action, ": ", cudaGetErrorString(status));
}

void check(CUresult status, const char* call) {
  require(status == CUDA_SUCCESS, call, " failed with CUDA driver error ", status);
}

/// Converts to whichever function type it initialises.
struct DriverEntry {
  const char* name;

  template <typename Function>
  operator Function*() const {  // NOLINT(google-explicit-constructor)
    void* entry = nullptr;
    check(cudaGetDriverEntryPointByVersion(name, &entry, 12000, cudaEnableDefault, nullptr),
          concat("find ", name));
    return reinterpret_cast<Function*>(entry);
  }
};

/// Looked up at run time, so that the binary also starts where there is no driver.
struct Driver {
  decltype(&cuMemGetAllocationGranularity) granularity =
      DriverEntry{"cuMemGetAllocationGranularity"};
  decltype(&cuMemAddressReserve) reserve = DriverEntry{"cuMemAddressReserve"};
  decltype(&cuMemAddressFree) free = DriverEntry{"cuMemAddressFree"};
  decltype(&cuMemCreate) create = DriverEntry{"cuMemCreate"};
  decltype(&cuMemRelease) release = DriverEntry{"cuMemRelease"};
  decltype(&cuMemMap) map = DriverEntry{"cuMemMap"};
  decltype(&cuMemUnmap) unmap = DriverEntry{"cuMemUnmap"};
  decltype(&cuMemSetAccess) set_access = DriverEntry{"cuMemSetAccess"};
};

const Driver& driver() {
  static const Driver instance;
  return instance;
}

CUmemAllocationProp device_pages() {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  check(cudaGetDevice(&properties.location.id), "tell the current GPU");
  return properties;
}

CUdeviceptr address(void* start) { return reinterpret_cast<CUdeviceptr>(start); }

int64_t reserved_by_allocator() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device())
      .reserved_bytes[0]
      .current;
}

/// What the allocator held when the device was selected, such as cuBLAS's workspaces of earlier
/// jobs.
std::atomic<int64_t> reserved_before = 0;

void order(const c10::cuda::CUDAStream& first, const c10::cuda::CUDAStream& then) {
  at::cuda::CUDAEvent event;
  event.record(first);
  event.block(then);
}

}  // namespace

int device_count() {
  // Streams that share one of the default 8 hardware queues wait for each other. The driver reads
  // this when it starts, which is here.
  setenv("CUDA_DEVICE_MAX_CONNECTIONS", "32", /*overwrite=*/0);
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess ? count : 0;
}

std::string absence_reason() {
  int count = 0;
  return cudaGetErrorString(cudaGetDeviceCount(&count));
}

void select_device(int index) {
  c10::CachingAllocator::setAllocatorSettings(detail::allocator_settings());
  log::debug("the CUDA allocator's expandable segments are ",
             has_expandable_segments() ? "on" : "off");
  // Otherwise cuBLAS may round the partial sums of a matmul to 16 bits.
  at::globalContext().setAllowBF16ReductionCuBLAS(false);
  at::globalContext().setAllowFP16ReductionCuBLAS(false);
  at::globalContext().lazyInitDevice(at::kCUDA);
  check(cudaSetDevice(index), concat("select GPU ", index));
  reserved_before = reserved_by_allocator();
}

std::string device_name() {
  cudaDeviceProp properties{};
  check(cudaGetDeviceProperties(&properties, c10::cuda::current_device()), "describe the GPU");
  return properties.name;
}

bool is_hopper() { return at::cuda::getCurrentDeviceProperties()->major == 9; }

int multiprocessors() { return at::cuda::getCurrentDeviceProperties()->multiProcessorCount; }

void* current_stream() { return c10::cuda::getCurrentCUDAStream().stream(); }

MemoryUse memory_use() {
  size_t free = 0;
  size_t total = 0;
  check(cudaMemGetInfo(&free, &total), "measure the GPU's memory");
  return {.used = static_cast<int64_t>(total - free), .total = static_cast<int64_t>(total)};
}

void limit_allocator(int64_t bytes) {
  const double share =
      static_cast<double>(reserved_before + bytes) / static_cast<double>(memory_use().total);
  c10::cuda::CUDACachingAllocator::setMemoryFraction(std::min(share, 1.0),
                                                     c10::cuda::current_device());
}

int64_t allocated_bytes() {
  return c10::cuda::CUDACachingAllocator::getDeviceStats(c10::cuda::current_device())
      .allocated_bytes[0]
      .current;
}

bool has_expandable_segments() {
  return c10::CachingAllocator::AcceleratorAllocatorConfig::use_expandable_segments();
}

int64_t take_allocator_peak() {
  const c10::DeviceIndex device = c10::cuda::current_device();
  const int64_t peak =
      c10::cuda::CUDACachingAllocator::getDeviceStats(device).reserved_bytes[0].peak;
  c10::cuda::CUDACachingAllocator::resetPeakStats(device);
  return peak;
}

void empty_cache() { c10::cuda::CUDACachingAllocator::emptyCache(); }

void synchronize() { check(cudaDeviceSynchronize(), "finish the GPU's work"); }

void queue_on_host(std::function<void()> work) {
  using Work = std::function<void()>;
  const auto run = [](void* queued) { (*std::unique_ptr<Work>(static_cast<Work*>(queued)))(); };
  check(cudaLaunchHostFunc(c10::cuda::getCurrentCUDAStream(), run, new Work(std::move(work))),
        "queue work for the host");
}

int64_t page_bytes() {
  const CUmemAllocationProp properties = device_pages();
  size_t bytes = 0;
  check(driver().granularity(&bytes, &properties, CU_MEM_ALLOC_GRANULARITY_RECOMMENDED),
        "cuMemGetAllocationGranularity");
  return static_cast<int64_t>(bytes);
}

void* reserve_addresses(int64_t bytes) {
  CUdeviceptr start = 0;
  check(driver().reserve(&start, bytes, 0, 0, 0), "cuMemAddressReserve");
  return reinterpret_cast<void*>(start);  // NOLINT(performance-no-int-to-ptr)
}

void free_addresses(void* start, int64_t bytes) {
  check(driver().free(address(start), bytes), "cuMemAddressFree");
}

bool map_pages(void* start, int64_t bytes) {
  const CUmemAllocationProp properties = device_pages();
  CUmemGenericAllocationHandle pages = 0;
  const CUresult created = driver().create(&pages, bytes, &properties, 0);
  if (created == CUDA_ERROR_OUT_OF_MEMORY) return false;
  check(created, "cuMemCreate");
  check(driver().map(address(start), bytes, 0, pages, 0), "cuMemMap");
  // The mapping now holds the only reference, so unmapping frees the pages.
  check(driver().release(pages), "cuMemRelease");
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  check(driver().set_access(address(start), bytes, &access, 1), "cuMemSetAccess");
  return true;
}

void unmap_pages(void* start, int64_t bytes) {
  check(driver().unmap(address(start), bytes), "cuMemUnmap");
}

void pin(void* start, int64_t bytes) {
  const cudaError_t status = cudaHostRegister(start, bytes, cudaHostRegisterDefault);
  if (status == cudaSuccess) return;
  cudaGetLastError();
  throw Error("cannot pin ", format_bytes(bytes), " of host memory: ", cudaGetErrorString(status),
              ". Lower memory.host_budget, or let this process lock more memory (ulimit -l)");
}

void unpin(void* start) { check(cudaHostUnregister(start), "unpin host memory"); }

struct GraphPool::State {
  // The default stream cannot be captured.
  c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool();
  at::cuda::MempoolId_t memory = at::cuda::graph_pool_handle();
};

std::function<void()> GraphPool::run_and_capture(const std::function<void()>& work) {
  if (!state_) state_ = std::make_shared<State>();
  const auto compute = c10::cuda::getCurrentCUDAStream();
  const c10::cuda::CUDAStreamGuard guard(state_->stream);
  order(compute, state_->stream);
  work();  // Also lets cuBLAS set itself up, which it cannot do under capture.
  order(state_->stream, compute);

  auto graph = std::make_shared<at::cuda::CUDAGraph>();
  // NCCL's watchdog thread queries events meanwhile, which the global mode forbids.
  graph->capture_begin(state_->memory, cudaStreamCaptureModeThreadLocal);
  work();
  graph->capture_end();
  return [graph] { graph->replay(); };
}

}  // namespace ebb::cuda
