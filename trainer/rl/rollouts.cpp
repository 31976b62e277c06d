#include "trainer/rl/rollouts.h"

#include "core/not_finite.h"
#include "data/stop_strings.h"

namespace ebb {

Rollouts::Rollouts(Cast<LanguageModel>& policy, const RunContext& context)
    : policy_(policy),
      context_(context),
      seed_{static_cast<uint64_t>(context.job.seed)},
      softmax_{context.inputs.policy.tokenizer.size(), context.job.rollout.temperature},
      copy_(context.phases.gather
                ? std::make_unique<InferenceCopy>(policy.model, context.job.memory.bucket_size_mb,
                                                  context.engine)
                : nullptr),
      cache_(model(), context.sizes.cache_pages, context.engine),
      engine_(
          model(), cache_,
          engine_options({softmax_, false, context.job.rollout.top_k, context.job.rollout.top_p},
                         context.job.rollout.samples_per_step())) {
  if (copy_) context.runner.add(JobPhases::kInferenceCopy, *copy_);
  context.runner.add(JobPhases::kRollout, cache_);
}

RolloutOptions Rollouts::engine_options(const SamplingRule& sampling, int64_t samples) const {
  const RolloutJob& rollout = context_.job.rollout;
  const ModelSource& source = context_.inputs.policy;
  RolloutOptions options{
      .sampling = sampling,
      .stop_tokens = rollout.ignore_eos ? Tokens() : source.config.stop_tokens,
      .max_rows = std::min(rollout.max_rows, samples),
      .max_sequence_tokens = context_.inputs.data.longest + rollout.max_new_tokens,
      .prefill_tokens = context_.sizes.scoring_tokens};
  std::ranges::copy(rollout.stop_token_ids, std::back_inserter(options.stop_tokens));
  if (!rollout.stop.empty()) {
    options.ends_response = detail::StopStrings(rollout.stop, source.tokenizer);
  }
  return options;
}

Samples Rollouts::draw(const std::vector<const Prompt*>& prompts, int64_t step, int64_t first) {
  const RolloutJob& settings = context_.job.rollout;
  std::vector<Request> requests;
  for (const Prompt* prompt : prompts) {
    const RandomKey of_prompt = seed_.at("rollout").at(step).at(first + requests.size());
    Request& request = requests.emplace_back(Request{prompt->tokens, settings.max_new_tokens});
    for (int64_t sample = 0; sample < settings.samples_per_prompt; ++sample) {
      const RandomKey key = request.keys.emplace_back(of_prompt.at(sample));
      if (const auto least = settings.random_min_new_tokens) {
        request.limits.push_back(*least +
                                 key.at("limit").below(settings.max_new_tokens - *least + 1));
      }
    }
  }
  return generate(engine_, prompts, requests);
}

Samples Rollouts::draw_for_validation(const std::vector<const Prompt*>& prompts) {
  const ValidationJob& settings = context_.job.validation;
  const double temperature =
      settings.temperature.value_or(settings.samples_per_prompt > 1 ? softmax_.temperature : 0);
  const bool greedy = temperature == 0;
  if (!validation_engine_) {
    validation_engine_.emplace(model(), cache_,
                               engine_options({{softmax_.vocab_size, greedy ? 1 : temperature},
                                               greedy,
                                               settings.top_k,
                                               settings.top_p},
                                              std::ssize(prompts) * settings.samples_per_prompt));
  }
  std::vector<Request> requests;
  for (const Prompt* prompt : prompts) {
    const RandomKey of_prompt = seed_.at("validation").at(requests.size());
    Request& request =
        requests.emplace_back(Request{prompt->tokens, context_.job.rollout.max_new_tokens});
    for (int64_t sample = 0; sample < settings.samples_per_prompt; ++sample) {
      request.keys.push_back(of_prompt.at(sample));
    }
  }
  return generate(*validation_engine_, prompts, requests);
}

Samples Rollouts::generate(RolloutEngine& engine, const std::vector<const Prompt*>& prompts,
                           const std::vector<Request>& all) {
  if (copy_) {
    const auto scope = context_.runner.enter(*context_.phases.gather);
    copy_->fill();
    policy_.role.release_gathered();
  }
  const auto scope = context_.runner.enter(*context_.phases.rollout);
  const RankGrid& grid = model().grid();
  const int64_t group = std::ssize(all[0].keys);
  const int64_t width = all[0].max_new_tokens + 2;
  std::vector<int64_t> costs(all.size());
  std::ranges::transform(all, costs.begin(), [&](const Request& request) {
    return std::ssize(request.prompt) + group * request.max_new_tokens;
  });
  const Indices own =
      balance_by_tokens(all_indices(std::ssize(all)), costs, grid.data.size())[grid.data.rank()];
  std::vector<Request> requests(own.size());
  std::ranges::transform(own, requests.begin(), [&](int64_t prompt) { return all[prompt]; });
  detail::JobStop& stop = *context_.stop;
  std::vector<std::vector<Response>> responses;
  try {
    stop.begin_pass(grid.data.rank());
    responses = engine.generate(requests, [&] { return stop.next_iteration(); });
  } catch (const detail::NotFinite& error) {
    stop.fail(detail::Stopped::Cause::kDivergence, error);
  }
  stop.check();

  // Each rank fills its own rows, so that the sum holds them all.
  // A row's last two entries say whether it stopped, and how long it is.
  Tensor tokens = at::zeros({std::ssize(all) * group, width}, at::kInt);
  Tensor logprobs = at::zeros(tokens.sizes(), at::kFloat);
  for (size_t i = 0; grid.reports() && i < own.size(); ++i) {
    for (int64_t sample = 0; sample < group; ++sample) {
      const Response& response = responses[i][sample];
      const int64_t start = (own[i] * group + sample) * width;
      std::ranges::copy(response.tokens, tokens.data_ptr<TokenId>() + start);
      std::ranges::copy(response.logprobs, logprobs.data_ptr<float>() + start);
      tokens.data_ptr<TokenId>()[start + width - 2] = response.stopped ? 1 : 0;
      tokens.data_ptr<TokenId>()[start + width - 1] = static_cast<TokenId>(response.tokens.size());
    }
  }
  tokens = grid.world.sum(tokens);
  logprobs = grid.world.sum(logprobs);

  Samples samples(tokens.size(0));
  for (int64_t i = 0; i < std::ssize(samples); ++i) {
    const TokenId* ids = tokens.const_data_ptr<TokenId>() + i * width;
    const float* values = logprobs.const_data_ptr<float>() + i * width;
    samples[i] = {
        prompts[i / group], {ids, ids + ids[width - 1]}, {values, values + ids[width - 1]}};
    if (ids[width - 2] != 0) samples[i].finish_reason = FinishReason::kStop;
  }
  return samples;
}

}  // namespace ebb
