#include "trainer/step_report.h"

#include "trainer/rl/maths.h"

namespace ebb {

std::string sample_lines(const Samples& samples, int64_t step, const Job& job,
                         const Tokenizer& tokenizer) {
  std::string lines;
  for (const Sample& sample :
       std::span(samples).first(std::min(job.train.logged_samples, std::ssize(samples)))) {
    Json rewards;
    for (size_t i = 0; i < job.rewards.size(); ++i)
      rewards[job.rewards[i].name] = sample.rewards[i];
    const Json line = {
        {"step", step},
        {"prompt", tokenizer.decode(sample.prompt->tokens, /*skip_special_tokens=*/false)},
        {"response", tokenizer.decode(sample.response, /*skip_special_tokens=*/true)},
        {"finish_reason", sample.finish_reason == FinishReason::kStop ? "stop" : "length"},
        {"label", sample.prompt->label},
        {"reward", sample.score},
        {"rewards", rewards},
        {"prompt_ids", sample.prompt->tokens},
        {"response_ids", sample.response}};
    lines += line.dump() + "\n";
  }
  return lines;
}

void record_passes(const Samples& samples, const ValidationJob& settings, Metrics& metrics) {
  const int64_t group = settings.samples_per_prompt;
  for (auto first = samples.begin(); first != samples.end(); first += group) {
    const int64_t passed = std::count_if(first, first + group, [&](const Sample& sample) {
      return sample.score >= static_cast<float>(settings.pass_threshold);
    });
    for (int64_t power = 1; power < 2 * group; power *= 2) {
      const int64_t k = std::min(power, group);
      metrics.average(concat("val/pass@", k), pass_at_k(group, passed, k));
    }
  }
  for (const Sample& sample : samples) {
    metrics.average("val/response_tokens", static_cast<double>(sample.response.size()));
  }
}

PassShape pass_shape(const Experience& experience) {
  PassShape pass{.response_tokens = experience.counted.empty()
                                        ? experience.response_tokens()
                                        : std::ranges::count(experience.counted, true)};
  for (int64_t sample = 0; sample < experience.size(); ++sample) {
    pass.add(experience.shared[sample], experience.lengths[sample] - 1);
  }
  return pass;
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
  metrics.set("memory/moved_bytes", cost.phases.moved_bytes);
}

}  // namespace ebb
