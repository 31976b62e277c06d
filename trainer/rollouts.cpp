#include "trainer/rollouts.h"

#include "trainer/rl/phases.h"

namespace ebb {
namespace {

RolloutOptions engine_options(const Stage& stage, const JobInputs& inputs, SoftmaxRule softmax) {
  const RolloutJob& rollout = stage.job.rollout;
  Tokens stop_tokens = inputs.policy.config.stop_tokens;
  if (const auto eos = inputs.policy.tokenizer.eos_id()) stop_tokens.push_back(*eos);
  return {.sampling = {.softmax = softmax, .top_k = rollout.top_k, .top_p = rollout.top_p},
          .stop_tokens = rollout.ignore_eos ? Tokens() : stop_tokens,
          .max_rows = std::min(rollout.max_rows, rollout.samples_per_step()),
          .max_sequence_tokens = inputs.prompts.longest() + rollout.max_new_tokens,
          .prefill_tokens = stage.sizes.scoring_tokens};
}

}  // namespace

Rollouts::Rollouts(const LanguageModel& policy, JobInputs& inputs, const Stage& stage)
    : settings_(stage.job.rollout),
      world_(stage.site.world),
      key_(RandomKey{static_cast<uint64_t>(stage.job.seed)}.at("rollout")),
      prompts_(inputs.prompts),
      softmax_{.vocab_size = inputs.policy.tokenizer.size(), .temperature = settings_.temperature},
      cache_(policy, stage.sizes.cache_pages, stage.engine),
      engine_(policy, cache_, engine_options(stage, inputs, softmax_)) {
  stage.runner.add(RlPhases::kRollout, cache_);
}

Experience Rollouts::draw(int64_t step) {
  const int64_t count = settings_.prompts_per_step;
  const int64_t group = settings_.samples_per_prompt;
  std::vector<Request> all;
  std::vector<int64_t> costs;
  for (int64_t prompt = 0; prompt < count; ++prompt) {
    Request& request = all.emplace_back(
        Request{prompts_.at((step - 1) * count + prompt), settings_.max_new_tokens});
    for (int64_t sample = 0; sample < group; ++sample) {
      const RandomKey key = request.keys.emplace_back(key_.at(step).at(prompt).at(sample));
      if (const auto least = settings_.random_min_new_tokens) {
        request.limits.push_back(*least +
                                 key.at("limit").below(settings_.max_new_tokens - *least + 1));
      }
    }
    costs.push_back(std::ssize(request.prompt) + group * settings_.max_new_tokens);
  }
  const Indices own = balance_by_tokens(all_indices(count), costs, world_.size())[world_.rank()];
  std::vector<Request> requests;
  for (const int64_t prompt : own) requests.push_back(all[prompt]);
  const auto responses = engine_.generate(requests);

  // Each rank fills its own rows, so that the sum holds them all. A row's last entry is its length.
  Tensor tokens = at::zeros({count * group, settings_.max_new_tokens + 1}, at::kInt);
  Tensor logprobs = at::zeros(tokens.sizes(), at::kFloat);
  const int64_t width = tokens.size(1);
  for (size_t i = 0; i < own.size(); ++i) {
    for (int64_t sample = 0; sample < group; ++sample) {
      const Response& response = responses[i][sample];
      const int64_t start = (own[i] * group + sample) * width;
      std::ranges::copy(response.tokens, tokens.data_ptr<TokenId>() + start);
      std::ranges::copy(response.logprobs, logprobs.data_ptr<float>() + start);
      tokens.data_ptr<TokenId>()[start + width - 1] = static_cast<TokenId>(response.tokens.size());
    }
  }
  tokens = world_.sum(tokens);
  logprobs = world_.sum(logprobs);

  Experience experience;
  for (int64_t prompt = 0; prompt < count; ++prompt) {
    std::vector<TokenSpan> drawn;
    for (int64_t sample = prompt * group; sample < (prompt + 1) * group; ++sample) {
      const TokenSpan row(tokens.const_data_ptr<TokenId>() + sample * width, width);
      drawn.push_back(row.first(row.back()));
    }
    experience.add_group(all[prompt].prompt, drawn);
  }
  experience.rollout_logprobs = logprobs.masked_select(at::arange(width) < tokens.slice(1, -1));
  return experience;
}

}  // namespace ebb
