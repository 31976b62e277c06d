#include "trainer/step_report.h"

namespace ebb {

std::string sample_lines(const Experience& experience, int64_t step, int64_t count,
                         const Tokenizer& tokenizer) {
  std::string lines;
  for (int64_t sample = 0; sample < std::min(count, experience.size()); ++sample) {
    const TokenSpan prompt = experience.prompt(sample);
    const TokenSpan response = experience.response(sample);
    const Json line = {{"step", step},
                       {"prompt", tokenizer.decode(prompt, /*skip_special_tokens=*/false)},
                       {"response", tokenizer.decode(response, /*skip_special_tokens=*/true)},
                       {"reward", experience.scores[sample].item<float>()},
                       {"prompt_ids", Tokens(prompt.begin(), prompt.end())},
                       {"response_ids", Tokens(response.begin(), response.end())}};
    lines += line.dump() + "\n";
  }
  return lines;
}

std::optional<double> peak_tflops(const Job& job, const Site& site) {
  if (job.train.peak_tflops || site.dtype == at::kFloat) return job.train.peak_tflops;
  // Variants come before the name that they contain.
  constexpr std::array<std::pair<const char*, double>, 8> kCards = {{{"H100 PCIe", 756},
                                                                     {"H100 NVL", 835},
                                                                     {"H100", 989},
                                                                     {"H200 NVL", 835},
                                                                     {"H200", 989},
                                                                     {"A100", 312},
                                                                     {"L40S", 362},
                                                                     {"RTX 4090", 165}}};
  const std::string name = device_name(site.device);
  for (const auto& [card, tflops] : kCards) {
    if (name.find(card) != std::string::npos) return tflops;
  }
  return std::nullopt;
}

void record_costs(const Experience& experience, const StepCost& cost, Metrics& metrics) {
  const double tflops = cost.flops_per_rank / cost.seconds / 1e12;
  metrics.set("rollout/response_tokens", static_cast<double>(experience.response_tokens()) /
                                             static_cast<double>(experience.size()));
  metrics.set("tokens_per_second", static_cast<double>(experience.tokens.size()) / cost.seconds);
  metrics.set("tflops", tflops);
  if (cost.peak_tflops) metrics.set("peak_share", tflops / *cost.peak_tflops);
  metrics.set("time/step", cost.seconds);
  for (const auto& [phase, seconds] : cost.phases.seconds) metrics.set("time/" + phase, seconds);
  metrics.set("time/memory_wait", cost.phases.memory_wait_seconds);
  metrics.set("memory/device_peak_bytes", cost.phases.device_peak_bytes);
  metrics.set("memory/host_bytes", cost.phases.host_bytes);
  metrics.set("memory/moved_bytes", cost.phases.moved_bytes);
}

}  // namespace ebb
