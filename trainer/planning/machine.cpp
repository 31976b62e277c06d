#include "trainer/planning/machine.h"

#include "core/cuda/runtime.h"
#include "core/host_memory.h"
#include "core/log.h"
#include "core/text.h"
#include "trainer/assembly/layout.h"

namespace ebb {
namespace {

constexpr int64_t kAssumedCardBytes = int64_t{78} << 30;

int64_t free_on_gpu() {
  const cuda::MemoryUse use = cuda::memory_use();
  return use.total - use.used;
}

/// A tenth stays free for others. The folder itself is made only when the job starts.
int64_t room_on_disk(fs::path folder) {
  std::error_code failure;
  while (!fs::exists(folder, failure) && folder.has_relative_path()) folder = folder.parent_path();
  const fs::space_info space = fs::space(folder, failure);
  return failure ? 0 : static_cast<int64_t>(space.available / 10 * 9);
}

Machine with_budgets(Machine machine, const Job& job, int64_t free_on_device,
                     int64_t free_on_host) {
  machine.host_budget = job.memory.host_budget.value_or(free_on_host) / machine.local_ranks;
  machine.device_budget = job.memory.device_budget.value_or(
      machine.device.is_cuda() ? free_on_device : free_on_host / machine.local_ranks);
  machine.device_is_host =
      machine.device.is_cpu() && !job.memory.device_budget && !job.memory.host_budget;
  if (!job.memory.disk_path.empty()) {
    machine.disk_budget =
        job.memory.disk_budget.value_or(room_on_disk(job.memory.disk_path)) / machine.local_ranks;
  }
  return machine;
}

}  // namespace

Machine Machine::of(const Job& job, const DeviceContext& device_context) {
  const int64_t free_on_device =
      device_context.device.is_cuda() ? free_on_gpu() / device_context.ranks_on_device : 0;
  Machine machine =
      with_budgets({device_context.device, device_context.dtype, device_context.world.size(),
                    device_context.local_ranks, device_context.world.rank()},
                   job, free_on_device, available_host_bytes());
  if (device_context.device.is_cuda() && machine.device_budget > free_on_device) {
    log::warning("memory.device_budget is more than the ", format_bytes(free_on_device),
                 " that are free, so the plan keeps within those");
    machine.device_budget = free_on_device;
  }
  machine.device_budget = device_context.world.min(machine.device_budget);
  machine.host_budget = device_context.world.min(machine.host_budget);
  machine.disk_budget = device_context.world.min(machine.disk_budget);
  machine.all_on_hopper =
      device_context.device.is_cuda() && device_context.world.min(cuda::is_hopper() ? 1 : 0) == 1;
  return machine;
}

Machine Machine::assumed(const Job& job, int ranks) {
  const bool absent = job.device == "cuda" && cuda::device_count() == 0;
  const at::Device device = absent ? at::Device(at::kCUDA) : open_device(job.device);
  if (absent && !job.memory.device_budget) {
    log::info("there is no GPU here, so the plan is for one with ",
              format_bytes(kAssumedCardBytes));
  }
  const int all = ranks > 1 ? ranks : Layout::least_ranks(job);
  const int64_t free_on_device = absent ? kAssumedCardBytes : device.is_cuda() ? free_on_gpu() : 0;
  Machine machine = with_budgets(
      {device, precision_dtype(job.train.precision, device), all,
       ranks > 1 ? ranks : std::min(all, 8)},
      job, free_on_device, absent ? std::numeric_limits<int64_t>::max() : available_host_bytes());
  machine.all_on_hopper = absent || (device.is_cuda() && cuda::is_hopper());
  return machine;
}

}  // namespace ebb
