#include "trainer/run/step_report.h"

namespace ebb {

std::optional<double> peak_tflops(const Job& job, const DeviceContext& device_context) {
  if (job.train.peak_tflops || device_context.dtype == at::kFloat) return job.train.peak_tflops;
  // Variants come before the name that they contain.
  constexpr auto kCards = std::to_array<std::pair<const char*, double>>({
      {"GB200", 2500},
      {"B200", 2250},
      {"GB300", 2500},
      {"B300", 2250},
      {"H100 PCIe", 756},
      {"H100 NVL", 835},
      {"H100", 989},
      {"H200 NVL", 835},
      {"H200", 989},
      {"A100", 312},
      {"L40S", 362},
      {"RTX PRO 6000 Blackwell Max-Q", 439},
      {"RTX PRO 6000 Blackwell Workstation", 504},
      {"RTX 5090", 209.5},
      {"RTX 4090", 165},
  });
  const std::string name = device_name(device_context.device);
  for (const auto& [card, tflops] : kCards) {
    if (name.find(card) != std::string::npos) return tflops;
  }
  return std::nullopt;
}

void record_costs(const StepCost& cost, Metrics& metrics) {
  const double tflops = cost.flops_per_rank / cost.seconds / 1e12;
  metrics.set("tokens_per_second", static_cast<double>(cost.tokens) / cost.seconds);
  metrics.set("tflops", tflops);
  if (cost.peak_tflops) metrics.set("peak_share", tflops / *cost.peak_tflops);
  metrics.set("time/step", cost.seconds);
  for (const auto& [phase, seconds] : cost.phases.seconds) metrics.set("time/" + phase, seconds);
  metrics.set("time/memory_wait", cost.phases.memory_wait_seconds);
  metrics.set("memory/device_peak_bytes", cost.phases.device_peak_bytes);
  for (const auto& [phase, bytes] : cost.phases.device_bytes)
    metrics.set("memory/phase/" + phase, bytes);
  metrics.set("memory/host_bytes", cost.phases.host_bytes);
  if (cost.phases.disk_bytes > 0) metrics.set("memory/disk_bytes", cost.phases.disk_bytes);
  metrics.set("memory/moved_bytes", cost.phases.moved_bytes);
}

}  // namespace ebb
