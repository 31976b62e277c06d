#include "plan/microbatch_planner.h"

#include <bit>
#include <limits>

#include "memory/activation_window.h"
#include "rollout/prefill.h"

namespace ebb::detail {
namespace {

// cuBLAS's workspaces, and the pages that the allocator's blocks fill only in part.
constexpr int64_t kAllocatorBytes = mebibytes(256);
constexpr double kFragmentation = 1.02;

// Each microbatch reads and writes all gradients. Where every token meets every weight, that costs
// as much as this many tokens do.
constexpr double kOverheadTokens = 500;
constexpr std::array kRecomputeCosts = {std::pair{Recompute::kNone, 1.0},
                                        std::pair{Recompute::kSelective, 1.03},
                                        std::pair{Recompute::kFull, 1.25}};

// With LoRA the weights have no gradients. A pass then has two matmuls for each weight in place of
// three, so recomputation weighs more.
constexpr double kLoraOverheadTokens = 300;
constexpr double kLoraRecomputeWeight = 1.5;

// In a microbatch of more groups than this, computing one prompt twice costs too little to matter.
constexpr int64_t kMostWholeGroups = 4;

constexpr int64_t kLargeTokens = 20480;
constexpr int64_t kMostGpuTokens = 2 * kLargeTokens;

}  // namespace

std::vector<PassChoice> MicrobatchPlanner::all_choices(PassMode mode) const {
  const double overhead = overhead_tokens();
  const int64_t of_rollout = rollout_bytes();
  std::vector<PassChoice> all;
  const bool lora = stages_.front()->policy().model().config().lora.has_value();
  // A large microbatch of any model counts as being as good as that of a dense one.
  const double least =
      (1 + overhead / kLargeTokens) / (1 + std::min(overhead, kOverheadTokens) / kLargeTokens);
  for (const auto& [recompute, dense_cost] : kRecomputeCosts) {
    const double cost = (1 + (dense_cost - 1) * (lora ? kLoraRecomputeWeight : 1)) / least;
    if (options().train.recompute.value_or(recompute) != recompute) continue;
    if (mode.wave_tokens > 0 && recompute != Recompute::kFull) continue;
    for (const int64_t tokens : token_choices()) {
      if (mode.wave_tokens > 0 && largest_microbatch(tokens).tokens > mode.wave_tokens) break;
      // While a pipeline fills and drains, its stages wait for as long as these microbatches take.
      const auto size = static_cast<double>(largest_microbatch(tokens).tokens);
      const double bubble = (options().grid.pipeline.size() - 1) * size /
                            static_cast<double>(largest_microbatch(1 << 30).tokens);
      const double slowdown =
          cost * (1 + overhead / size) * (1 + bubble) * prompt_repetition(tokens);
      PassChoice& choice = all.emplace_back(in_waves({{0, slowdown}, tokens, recompute}, mode));
      choice.bytes = std::max(training_bytes(choice),
                              scoring_bytes(options().train.scoring_tokens.value_or(tokens)));
      choice.rollout_bytes = std::min(choice.bytes, of_rollout);
    }
  }
  return all;
}

std::vector<PassChoice> MicrobatchPlanner::best_of(std::vector<PassChoice> all) {
  std::ranges::stable_sort(
      all, {}, [](const PassChoice& choice) { return std::pair(choice.bytes, choice.slowdown); });
  std::vector<PassChoice> best;
  for (const PassChoice& choice : all) {
    if (best.empty() || choice.slowdown < best.back().slowdown) best.push_back(choice);
  }
  return best;
}

std::vector<int64_t> MicrobatchPlanner::wave_token_choices() const {
  if (stages_.size() > 1 || options().fully_sharded || !stages_.front()->policy().is_trained() ||
      options().train.recompute.value_or(Recompute::kFull) != Recompute::kFull) {
    return {};
  }
  const int64_t least = largest_microbatch(token_choices().front()).tokens;
  const int64_t most = divide_up(largest_microbatch(1 << 30).tokens, workload_.minibatches);
  std::vector<int64_t> choices;
  for (int64_t waves = 1; most / waves > least; waves += waves < 4 ? 1 : waves) {
    choices.push_back(most / waves);
  }
  choices.push_back(least);
  return choices;
}

PassChoice MicrobatchPlanner::in_waves(PassChoice choice, PassMode mode) const {
  if (mode.wave_tokens == 0) return choice;
  const MicrobatchShape shape = largest_microbatch(choice.tokens);
  choice.wave = mode.wave_tokens / shape.tokens;
  for (const Role& role : *stages_.front()) {
    const ModelConfig& config = role.model().config();
    if (role.is_trained() && config.tied_embeddings && !config.lora) choice.wave = 1;  // See Wave.
  }
  for (const Role& role : *stages_.front()) {
    if (!role.is_trained() || !mode.offloads_activations) continue;
    const int64_t each = ActivationWindow::room_for(role.model().block_input_bytes(shape));
    choice.activation_store_bytes =
        std::max(choice.activation_store_bytes, role.model().config().layers * choice.wave * each);
  }
  return choice;
}

int64_t MicrobatchPlanner::scoring_tokens(const PassChoice& training) const {
  if (options().train.scoring_tokens) return *options().train.scoring_tokens;
  int64_t most = training.tokens;
  for (const int64_t tokens : token_choices()) {
    if (scoring_bytes(tokens) <= training.bytes) most = tokens;
  }
  return most;
}

int64_t MicrobatchPlanner::scoring_wave(const PassChoice& training) const {
  if (stages_.size() > 1) return 0;
  const int64_t tokens = scoring_tokens(training);
  const int64_t most = largest_microbatch(1 << 30).tokens;
  int64_t wave = 1;
  while (wave * tokens < most && scoring_bytes(tokens, wave + 1) <= training.bytes) ++wave;
  return wave > 1 ? wave : 0;
}

/// The sizes that a microbatch may have, rising.
std::vector<int64_t> MicrobatchPlanner::token_choices() const {
  if (options().train.microbatch_tokens) return {*options().train.microbatch_tokens};
  const int64_t most = options().device.is_cuda() ? kMostGpuTokens : 4096;
  std::vector<int64_t> choices;
  for (int64_t tokens = 256; tokens <= most;
       tokens += tokens < 4096 ? 256 : static_cast<int64_t>(std::bit_floor<uint64_t>(tokens) / 4)) {
    choices.push_back(evened(tokens));
  }
  // A long prompt is worth a microbatch that holds its whole group, or as much of it as fits.
  if (workload_.max_new_tokens && prompt_tokens() > *workload_.max_new_tokens) {
    for (int64_t parts = 1; parts < workload_.group_samples; parts *= 2) {
      const int64_t tokens = group_tokens(divide_up(workload_.group_samples, parts));
      if (tokens >= choices.front()) choices.push_back(tokens);
    }
  }
  if (has_even_groups()) {
    const int64_t group = group_tokens(workload_.group_samples);
    for (int64_t groups = 1; groups <= kMostWholeGroups && groups * group <= most; ++groups) {
      if (groups * group >= choices.front()) choices.push_back(groups * group);
    }
  }
  std::ranges::sort(choices);
  return choices;
}

/// Whether groups are expected to be of one size, so that a microbatch can end where a group does.
bool MicrobatchPlanner::has_even_groups() const {
  return workload_.group_samples > 1 && workload_.max_new_tokens == workload_.least_new_tokens &&
         !workload_.longest_prompt;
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
  if (has_even_groups() && token_limit > group_tokens(group)) {
    // Each microbatch ends inside a group, unless it holds whole ones.
    const bool cuts_groups = token_limit % group_tokens(group) >= group_tokens(1);
    const double share = static_cast<double>(prompt_tokens()) / static_cast<double>(token_limit);
    return 1 + (cuts_groups ? share : 0);
  }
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
      workload_.trajectories_per_sample *
      std::min(samples, divide_up(samples, options().grid.data.size()) + workload_.group_samples);
  const int64_t prompt =
      workload_.max_new_tokens ? workload_.longest_prompt.value_or(prompt_tokens()) : 0;
  const int64_t longest = workload_.longest_sequence;
  const int64_t tokens =
      std::clamp(token_limit, workload_.inseparable_samples * longest, own * longest);
  double context_ratio = workload_.context_ratio;
  if (workload_.max_new_tokens) {  // A rank has only so many samples that could read a prompt.
    context_ratio = std::min(context_ratio,
                             1 + static_cast<double>(own * prompt) / static_cast<double>(tokens));
  }
  // Each sample is a segment, and so is each shared prompt.
  const int64_t sharing = workload_.longest_prompt ? 2 : workload_.group_samples;
  const int64_t segments = std::min(tokens, own + divide_up(own, sharing));
  return {options().device,         tokens,        longest,
          workload_.response_share, context_ratio, segments,
          options().all_on_hopper};
}

int64_t MicrobatchPlanner::training_bytes(const PassChoice& choice) const {
  const MicrobatchShape shape = largest_microbatch(choice.tokens);
  int64_t most = 0;
  for (Roles* stage : stages_) {
    for (const Role& role : *stage) {
      int64_t bytes = role.training_bytes(shape, choice.recompute);
      if (choice.wave > 0 && role.is_trained()) {
        // The wave's block inputs take the place of those of one microbatch.
        const Model& model = role.model();
        const int64_t layers = model.config().layers;
        const int64_t inputs = choice.activation_store_bytes > 0
                                   ? ActivationWindow::depth(choice.wave) + 1
                                   : layers * choice.wave;
        bytes += (inputs - layers) * model.block_input_bytes(shape) +
                 choice.wave * model.wave_member_bytes(shape);
      }
      most = std::max(most, bytes);
    }
  }
  return with_overheads(most);
}

int64_t MicrobatchPlanner::scoring_bytes(int64_t tokens, int64_t wave) const {
  const MicrobatchShape shape = largest_microbatch(tokens);
  int64_t most = 0;
  for (Roles* stage : stages_) {
    for (const Role& role : *stage) {
      most = std::max(most,
                      role.inference_bytes(shape) + wave * role.model().wave_member_bytes(shape));
    }
  }
  return with_overheads(most);
}

/// A rollout's only passes are its prefills, which share no prompt and do not reach the head.
int64_t MicrobatchPlanner::rollout_bytes() const {
  if (options().device.is_cpu()) return std::numeric_limits<int64_t>::max();
  MicrobatchShape prefill =
      largest_microbatch(prefill_batch_tokens(stages_.front()->policy().model().config()));
  prefill.response_share = 0;
  prefill.context_ratio = 1;
  int64_t most = 0;
  for (Roles* stage : stages_) most = std::max(most, stage->policy().inference_bytes(prefill));
  return with_overheads(most);
}

int64_t MicrobatchPlanner::decode_bytes() const {
  Roles& first = *stages_.front();
  if (!first.has_generator()) return 0;
  const Generator& generator = first.generator();
  const int64_t validated = workload_.validation_samples;
  return generator.decode_bytes(validated,
                                decode_rows_.value_or(generator.row_choices(validated).back()));
}

int64_t MicrobatchPlanner::with_overheads(int64_t pass_bytes) const {
  if (options().device.is_cpu()) return pass_bytes;
  // A pass fills one fp32 tensor for the whole step, such as its log-probabilities, on the device.
  // The all-reduce of that tensor takes a second one.
  const int64_t validated = workload_.max_new_tokens ? workload_.validation_samples : 0;
  const int64_t columns =
      2 * dtype_bytes(at::kFloat) * std::max(workload_.samples_per_step, validated) *
      workload_.trajectories_per_sample *
      (workload_.max_new_tokens && !workload_.longest_prompt ? *workload_.max_new_tokens + 2
                                                             : workload_.longest_sequence);
  return static_cast<int64_t>(static_cast<double>(pass_bytes) * kFragmentation) + decode_bytes() +
         columns + kAllocatorBytes;
}

/// A token meets only some of the weights of a mixture of experts, so the overhead weighs more.
double MicrobatchPlanner::overhead_tokens() const {
  const ModelPart& part = stages_.front()->policy().model().part();
  const ModelConfig own = part.own_shape();
  int64_t met = own.vocab_size * own.hidden_size;
  int64_t unmet = 0;
  for (const auto& [block, layers] : part.block_costs) {
    for (const LayerCost& layer : layers) {
      met += layer.matmul_weights;
      unmet += layer.unmet_weights;
    }
  }
  // The experts' kernels hide about half of this traffic behind their matmuls.
  return (own.lora ? kLoraOverheadTokens : kOverheadTokens) *
         (1 + static_cast<double>(unmet) / static_cast<double>(2 * met));
}

}  // namespace ebb::detail
