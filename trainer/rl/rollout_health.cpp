#include "trainer/rl/rollout_health.h"

#include <algorithm>

#include "core/log.h"

namespace ebb::detail {
namespace {

/// A warning is given the 1st, 10th, 100th... time that its cause occurs.
bool is_power_of_ten(int64_t count) {
  while (count % 10 == 0) count /= 10;
  return count == 1;
}

std::string recurrence(int64_t steps) {
  return steps > 1 ? concat(" This has happened in ", steps, " steps.") : "";
}

}  // namespace

double truncated_share(const Samples& samples) {
  return static_cast<double>(
             std::ranges::count(samples, FinishReason::kLength, &Sample::finish_reason)) /
         static_cast<double>(samples.size());
}

double equal_group_share(const Samples& samples, int64_t samples_per_prompt) {
  const int64_t group = samples_per_prompt > 1 ? samples_per_prompt : std::ssize(samples);
  int64_t equal = 0;
  for (auto first = samples.begin(); first != samples.end(); first += group) {
    if (std::ranges::count(std::span(first, group), first->score, &Sample::score) == group) ++equal;
  }
  return static_cast<double>(equal * group) / static_cast<double>(samples.size());
}

void RolloutHealth::report(const Samples& samples, int64_t step, Metrics& metrics) {
  const RolloutJob& rollout = job_.rollout;
  const double truncated = truncated_share(samples);
  metrics.set("rollout/truncated", truncated);
  if (truncated > 0.5 && !rollout.ignore_eos && is_power_of_ten(++truncated_steps_)) {
    log::warning("step ", step, ": ", std::lround(100 * truncated),
                 "% of the responses were cut off at rollout.max_new_tokens, which is ",
                 rollout.max_new_tokens, ".", recurrence(truncated_steps_),
                 " Raise it, or end responses with rollout.stop or rollout.stop_token_ids");
  }
  // With filter_groups, the share covers the discarded groups too, and is reported with them.
  if (job_.algorithm.filter_groups) return;
  const double equal = equal_group_share(samples, rollout.samples_per_prompt);
  metrics.set("rollout/equal_groups", equal);
  const bool all_zero = std::ranges::count(samples, 0.0F, &Sample::score) == std::ssize(samples);
  if ((all_zero || (equal == 1 && samples.size() > 1)) && is_power_of_ten(++equal_steps_)) {
    log::warning("step ", step, ": ",
                 all_zero ? "every reward is 0" : "the samples of every group have equal rewards",
                 ", so the rewards favour no response and give the policy nothing to learn.",
                 recurrence(equal_steps_), " Check the responses and labels in samples.jsonl");
  }
}

}  // namespace ebb::detail
