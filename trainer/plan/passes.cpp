#include "trainer/plan/passes.h"

#include <bit>

#include "model/language_model.h"
#include "model/scalar_model.h"
#include "trainer/rl/phases.h"

namespace ebb {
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

template <typename Head>
Model& Passes::add(const ModelSource& source, bool trained) {
  models_.push_back({std::make_unique<Head>(source.config, machine_.dtype), trained});
  return *models_.back().model;
}

Passes::Passes(const Job& job, const JobInputs& inputs, const Machine& machine, StateSizes& states)
    : job_(job),
      machine_(machine),
      sizes_{machine.device, inputs.prompts.longest() + job.rollout.max_new_tokens} {
  states.add_trained(RlPhases::kPolicy, add<LanguageModel>(inputs.policy, true), job.policy);
  if (inputs.critic) {
    states.add_trained(RlPhases::kCritic, add<ScalarModel>(*inputs.critic, true), job.critic);
  }
  if (inputs.reference) {
    states.add_frozen(RlPhases::kReference, add<LanguageModel>(*inputs.reference, false),
                      job.reference);
  }
  for (size_t i = 0; i < job.rewards.size(); ++i) {
    const RewardJob& reward = job.rewards[i];
    if (inputs.rewards[i]) {
      states.add_frozen(reward.key, add<ScalarModel>(*inputs.rewards[i], false), reward);
    }
  }
  const auto group = static_cast<double>(job.rollout.samples_per_prompt);
  const auto responses = group * static_cast<double>(job.rollout.max_new_tokens);
  const auto prompt = static_cast<double>(inputs.prompts.longest());
  sizes_.response_share =
      responses / (responses + static_cast<double>(inputs.prompts.shortest() - 1));
  sizes_.context_ratio = group > 1 ? 1 + group * prompt / (prompt + responses) : 1;
}

std::vector<PassChoice> Passes::choices() const {
  std::vector<PassChoice> all;
  for (const auto& [recompute, cost] : kRecomputeCosts) {
    if (job_.train.recompute.value_or(recompute) != recompute) continue;
    for (const int64_t tokens : token_choices()) {
      const double slowdown = cost * (1 + kOverheadTokens / static_cast<double>(actual(tokens)));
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

int64_t Passes::scoring_tokens(const PassChoice& training) const {
  int64_t most = training.tokens;
  for (const int64_t tokens : token_choices()) {
    if (allocator_bytes(training.tokens, training.recompute, tokens) <= training.bytes) {
      most = tokens;
    }
  }
  return most;
}

/// The sizes that a microbatch may have, rising.
std::vector<int64_t> Passes::token_choices() const {
  if (job_.train.microbatch_tokens) return {*job_.train.microbatch_tokens};
  const int64_t most = machine_.device.is_cuda() ? 16384 : 4096;
  std::vector<int64_t> choices;
  for (int64_t tokens = 256; tokens <= most;
       tokens += std::max<int64_t>(256, std::bit_floor<uint64_t>(tokens) / 4)) {
    choices.push_back(evened(tokens));
  }
  return choices;
}

/// The least limit that cuts full-length samples into no more microbatches than `tokens` does.
int64_t Passes::evened(int64_t tokens) const {
  const int64_t group = job_.rollout.samples_per_prompt;
  const int64_t of_response = job_.rollout.max_new_tokens + 1;
  const auto tokens_of = [&](int64_t samples) {
    const int64_t prompts =
        divide_up(samples, group) + (samples > 1 && samples % group != 0 ? 1 : 0);
    return samples * of_response + prompts * (sizes_.longest_sequence - of_response);
  };
  const int64_t own =
      divide_up(divide_up(job_.rollout.samples_per_step(), job_.minibatches()), machine_.ranks);
  int64_t samples = 1;
  while (samples < own && tokens_of(samples + 1) <= tokens) ++samples;
  return tokens_of(divide_up(own, divide_up(own, samples)));
}

/// A microbatch holds at least one sequence, and at most all of a rank's.
int64_t Passes::actual(int64_t tokens) const {
  const int64_t samples = job_.rollout.samples_per_step();
  const int64_t own =
      std::min(samples, divide_up(samples, machine_.ranks) + job_.rollout.samples_per_prompt);
  return std::clamp(tokens, sizes_.longest_sequence, own * sizes_.longest_sequence);
}

int64_t Passes::allocator_bytes(int64_t training_tokens, Recompute recompute,
                                int64_t scoring_tokens) const {
  int64_t most = 0;
  for (const auto& [model, trained] : models_) {
    const int64_t training =
        trained ? sizes_.training_bytes(*model, actual(training_tokens), recompute) : 0;
    most = std::max({most, training, sizes_.scoring_bytes(*model, actual(scoring_tokens))});
  }
  if (machine_.device.is_cpu()) return most;
  const int64_t rows = std::min(job_.rollout.max_rows, job_.rollout.samples_per_step());
  return static_cast<int64_t>(static_cast<double>(most) * kFragmentation) +
         sizes_.decoding_bytes(*models_[0].model, round_up(rows, 64)) + kAllocatorBytes;
}

}  // namespace ebb
