#include "trainer/plan/passes.h"

#include <bit>

#include "model/language_model.h"
#include "model/scalar_model.h"
#include "optim/sharded_parameters.h"
#include "trainer/roles/frozen_shard_group.h"
#include "trainer/roles/role.h"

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

/// Two units of each sequence are gathered at once, and in training two hold gradients.
int64_t gathered_bytes(const UnitSequences& sequences, bool trained, int64_t grad_bytes) {
  int64_t total = 0;
  for (const UnitSequence& units : sequences) {
    std::vector<int64_t> bytes(std::max<size_t>(units.size(), 2));
    for (size_t i = 0; i < units.size(); ++i) {
      for (const Parameter* parameter : units[i]) {
        const int64_t grad = trained && parameter->traits.trainable ? grad_bytes * 3 / 2 : 0;
        bytes[i] += parameter->weight.numel() * (parameter->weight.element_size() + grad);
      }
    }
    std::ranges::sort(bytes, std::greater());
    total += bytes[0] + bytes[1];
  }
  return total;
}

}  // namespace

Passes::Passes(const Job& job, const JobInputs& inputs, const Machine& machine,
               const Layout& layout)
    : job_(job),
      inputs_(inputs),
      machine_(machine),
      layout_(layout),
      sizes_{machine.device, inputs.data.longest} {
  if (!job.algorithm.is_rl()) {
    sizes_.context_ratio = job.algorithm.name == Algorithm::kDpo ? 3 : 1;
    return;
  }
  const auto group = static_cast<double>(job.rollout.samples_per_prompt);
  const auto responses = group * static_cast<double>(job.rollout.max_new_tokens);
  const auto prompt = static_cast<double>(inputs.data.longest);
  sizes_.longest_sequence += job.rollout.max_new_tokens;
  sizes_.response_share = responses / (responses + static_cast<double>(inputs.data.shortest - 1));
  sizes_.context_ratio = group > 1 ? 1 + group * prompt / (prompt + responses) : 1;
}

template <typename Kind>
void Passes::add(const std::string& role, const ModelSource& source, const ModelJob& settings,
                 bool trained, const RankGrid& grid, StateSizes& states) {
  Entry& entry = models_.emplace_back(
      std::make_unique<Kind>(source.config, machine_.dtype, Layout::grid_for(source.config, grid)),
      trained);
  Model& model = *entry.model;
  DataGroups replicas = Layout::replicas_in(model.grid());
  std::optional<ShardedParameters> sharded;
  if (job_.parallel.sharding == ParallelJob::Sharding::kFull) {
    const UnitSequences units = with_context(job_.record.locate("parallel.wrap.class"),
                                             [&] { return wrap(model, wrap_options(job_, role)); });
    if (layout_.fully_sharded) {
      entry.gathered_bytes = gathered_bytes(
          units, trained,
          dtype_bytes(job_.train.accumulate_allreduce_grads_in_fp32 ? at::kFloat : machine_.dtype));
      sharded.emplace(model.parameters(), units, std::exchange(replicas, {}));
    }
  }
  ParameterSet& parameters = sharded ? sharded->shards() : model.parameters();
  if (trained) return states.add_trained(role, parameters, replicas, settings);
  states.add_frozen(role, parameters, {sharded ? Group() : detail::frozen_shard_group(model, grid)},
                    settings);
}

void Passes::add_stage(const RankGrid& grid, StateSizes& states) {
  const bool trains = !job_.evaluates;
  if (job_.algorithm.name == Algorithm::kRewardModel) {
    add<ScalarModel>(JobPhases::kPolicy, inputs_.policy, job_.policy, trains, grid, states);
  } else {
    add<LanguageModel>(JobPhases::kPolicy, inputs_.policy, job_.policy, trains, grid, states);
  }
  if (inputs_.critic)
    add<ScalarModel>(JobPhases::kCritic, *inputs_.critic, job_.critic, true, grid, states);
  if (inputs_.reference) {
    add<LanguageModel>(JobPhases::kReference, *inputs_.reference, job_.reference, false, grid,
                       states);
  }
  for (size_t i = 0; i < inputs_.rewards.size(); ++i) {
    const RewardJob& reward = job_.rewards[i];
    if (inputs_.rewards[i])
      add<ScalarModel>(reward.key, *inputs_.rewards[i], reward, false, grid, states);
  }
}

std::vector<PassChoice> Passes::choices() const {
  std::vector<PassChoice> all;
  for (const auto& [recompute, cost] : kRecomputeCosts) {
    if (job_.train.recompute.value_or(recompute) != recompute) continue;
    for (const int64_t tokens : token_choices()) {
      // While a pipeline fills and drains, its stages wait for as long as these microbatches take.
      const auto size = static_cast<double>(actual(tokens));
      const double bubble =
          (layout_.shape.pipeline - 1) * size / static_cast<double>(actual(1 << 30));
      const double slowdown = cost * (1 + kOverheadTokens / size) * (1 + bubble);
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
  if (!job_.algorithm.is_rl()) return tokens;
  const int64_t group = job_.rollout.samples_per_prompt;
  const int64_t of_response = job_.rollout.max_new_tokens + 1;
  const auto tokens_of = [&](int64_t samples) {
    const int64_t prompts =
        divide_up(samples, group) + (samples > 1 && samples % group != 0 ? 1 : 0);
    return samples * of_response + prompts * (sizes_.longest_sequence - of_response);
  };
  const int64_t own = divide_up(divide_up(job_.rollout.samples_per_step(), job_.minibatches()),
                                layout_.data_ranks());
  int64_t samples = 1;
  while (samples < own && tokens_of(samples + 1) <= tokens) ++samples;
  return tokens_of(divide_up(own, divide_up(own, samples)));
}

/// A microbatch holds at least one sequence or pair, and at most all of a rank's.
int64_t Passes::actual(int64_t tokens) const {
  const bool rl = job_.algorithm.is_rl();
  const int64_t least = rl || job_.algorithm.name == Algorithm::kSft ? 1 : 2;
  const int64_t validated =
      inputs_.data.validation.size() * (rl ? job_.validation.samples_per_prompt : least);
  const int64_t samples = std::max(job_.samples_per_step(), validated);
  const int64_t own = std::min(samples, divide_up(samples, layout_.data_ranks()) +
                                            (rl ? job_.rollout.samples_per_prompt : least));
  return std::clamp(tokens, least * sizes_.longest_sequence, own * sizes_.longest_sequence);
}

int64_t Passes::decoding_bytes() const {
  if (!job_.algorithm.is_rl()) return 0;
  const auto of_engine = [&](const auto& sampling, int64_t samples) {
    return sizes_.decoding_bytes(*models_[0].model,
                                 round_up(std::min(job_.rollout.max_rows, samples), 64),
                                 sampling.top_k > 0 || sampling.top_p < 1);
  };
  return of_engine(job_.rollout, job_.samples_per_step()) +
         of_engine(job_.validation,
                   inputs_.data.validation.size() * job_.validation.samples_per_prompt);
}

int64_t Passes::allocator_bytes(int64_t training_tokens, Recompute recompute,
                                int64_t scoring_tokens) const {
  int64_t most = 0;
  for (const auto& [model, trained, gathered] : models_) {
    const int64_t training =
        trained ? sizes_.training_bytes(*model, actual(training_tokens), recompute) : 0;
    most = std::max(
        most, gathered + std::max(training, sizes_.scoring_bytes(*model, actual(scoring_tokens))));
  }
  if (machine_.device.is_cpu()) return most;
  return static_cast<int64_t>(static_cast<double>(most) * kFragmentation) + decoding_bytes() +
         kAllocatorBytes;
}

}  // namespace ebb
