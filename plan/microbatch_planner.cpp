#include "plan/microbatch_planner.h"

#include <bit>

namespace ebb::detail {
namespace {

// cuBLAS's workspaces, and the pages that the allocator's blocks fill only in part.
constexpr int64_t kAllocatorBytes = mebibytes(256);
constexpr double kFragmentation = 1.02;

// Each microbatch reads and writes all gradients, which costs as much as this many tokens do.
constexpr double kOverheadTokens = 500;
constexpr std::array kRecomputeCosts = {std::pair{Recompute::kNone, 1.0},
                                        std::pair{Recompute::kSelective, 1.05},
                                        std::pair{Recompute::kFull, 1.33}};

}  // namespace

std::vector<PassChoice> MicrobatchPlanner::choices() const {
  std::vector<PassChoice> all;
  for (const auto& [recompute, cost] : kRecomputeCosts) {
    if (options().train.recompute.value_or(recompute) != recompute) continue;
    for (const int64_t tokens : token_choices()) {
      // While a pipeline fills and drains, its stages wait for as long as these microbatches take.
      const auto size = static_cast<double>(largest_microbatch(tokens).tokens);
      const double bubble = (options().grid.pipeline.size() - 1) * size /
                            static_cast<double>(largest_microbatch(1 << 30).tokens);
      const double slowdown =
          cost * (1 + kOverheadTokens / size) * (1 + bubble) * prompt_repetition(tokens);
      all.push_back({{allocator_bytes(tokens, recompute, tokens), slowdown}, tokens, recompute});
    }
  }
  std::ranges::stable_sort(
      all, {}, [](const PassChoice& choice) { return std::pair(choice.bytes, choice.slowdown); });
  std::vector<PassChoice> best;
  for (const PassChoice& choice : all) {
    if (best.empty() || choice.slowdown < best.back().slowdown) best.push_back(choice);
  }
  return best;
}

int64_t MicrobatchPlanner::scoring_tokens(const PassChoice& training) const {
  int64_t most = training.tokens;
  for (const int64_t tokens : token_choices()) {
    if (allocator_bytes(training.tokens, training.recompute, tokens) <= training.bytes) {
      most = tokens;
    }
  }
  return most;
}

/// The sizes that a microbatch may have, rising.
std::vector<int64_t> MicrobatchPlanner::token_choices() const {
  if (options().train.microbatch_tokens) return {*options().train.microbatch_tokens};
  const int64_t most = options().device.is_cuda() ? 16384 : 4096;
  std::vector<int64_t> choices;
  for (int64_t tokens = 256; tokens <= most;
       tokens += std::max<int64_t>(256, std::bit_floor<uint64_t>(tokens) / 4)) {
    choices.push_back(evened(tokens));
  }
  // A long prompt is worth a microbatch that holds its whole group, or as much of it as fits.
  if (workload_.max_new_tokens && prompt_tokens() > *workload_.max_new_tokens) {
    for (int64_t parts = 1; parts < workload_.group_samples; parts *= 2) {
      const int64_t tokens = group_tokens(divide_up(workload_.group_samples, parts));
      if (tokens >= choices.front()) choices.push_back(tokens);
    }
    std::ranges::sort(choices);
  }
  return choices;
}

/// The longest prompt without its last token, which is the part that samples share.
int64_t MicrobatchPlanner::prompt_tokens() const {
  return workload_.longest_sequence - *workload_.max_new_tokens - 1;
}

int64_t MicrobatchPlanner::group_tokens(int64_t samples) const {
  return prompt_tokens() + samples * (*workload_.max_new_tokens + 1);
}

/// A prompt is computed again in each microbatch that its group is cut into. This is the work that
/// results, over the work of computing it once.
double MicrobatchPlanner::prompt_repetition(int64_t token_limit) const {
  if (!workload_.max_new_tokens) return 1;
  const int64_t group = workload_.group_samples;
  const int64_t together = std::clamp<int64_t>(
      (token_limit - prompt_tokens()) / (*workload_.max_new_tokens + 1), 1, group);
  const int64_t repeated = (divide_up(group, together) - 1) * prompt_tokens();
  return 1 + static_cast<double>(repeated) / static_cast<double>(group_tokens(group));
}

/// The least limit that cuts full-length samples into no more microbatches than `tokens` does.
int64_t MicrobatchPlanner::evened(int64_t tokens) const {
  if (!workload_.max_new_tokens) return tokens;
  const int64_t group = workload_.group_samples;
  const int64_t of_response = *workload_.max_new_tokens + 1;
  const auto tokens_of = [&](int64_t samples) {
    const int64_t prompts =
        divide_up(samples, group) + (samples > 1 && samples % group != 0 ? 1 : 0);
    return samples * of_response + prompts * prompt_tokens();
  };
  const int64_t own = divide_up(divide_up(workload_.samples_per_step, workload_.minibatches),
                                options().grid.data.size());
  int64_t samples = 1;
  while (samples < own && tokens_of(samples + 1) <= tokens) ++samples;
  return tokens_of(divide_up(own, divide_up(own, samples)));
}

/// Whatever the limit, a microbatch holds at least one sequence or pair, and at most all of a
/// rank's.
MicrobatchShape MicrobatchPlanner::largest_microbatch(int64_t token_limit) const {
  const int64_t samples = std::max(workload_.samples_per_step, workload_.validation_samples);
  const int64_t own =
      std::min(samples, divide_up(samples, options().grid.data.size()) + workload_.group_samples);
  const int64_t longest = workload_.longest_sequence;
  const int64_t tokens =
      std::clamp(token_limit, workload_.inseparable_samples * longest, own * longest);
  double context_ratio = workload_.context_ratio;
  if (workload_.max_new_tokens) {  // A rank has only so many samples that could read a prompt.
    context_ratio = std::min(context_ratio, 1 + static_cast<double>(own * prompt_tokens()) /
                                                    static_cast<double>(tokens));
  }
  return {options().device, tokens, longest, workload_.response_share, context_ratio};
}

int64_t MicrobatchPlanner::allocator_bytes(int64_t training_tokens, Recompute recompute,
                                           int64_t scoring_tokens) const {
  int64_t most = 0;
  for (Roles* stage : stages_) {
    for (const Role& role : *stage) {
      most = std::max({most, role.training_bytes(largest_microbatch(training_tokens), recompute),
                       role.inference_bytes(largest_microbatch(scoring_tokens))});
    }
  }
  if (options().device.is_cpu()) return most;
  Roles& first = *stages_.front();
  const int64_t decoding =
      first.has_generator() ? first.generator().decode_bytes(workload_.validation_samples) : 0;
  return static_cast<int64_t>(static_cast<double>(most) * kFragmentation) + decoding +
         kAllocatorBytes;
}

}  // namespace ebb::detail
