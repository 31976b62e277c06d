#include "roles/generator.h"

#include "core/not_finite.h"
#include "core/settings/setting_error.h"
#include "core/step_progress.h"
#include "data/stop_strings.h"
#include "kernels/paged_attention.h"
#include "rollout/prefill.h"

namespace ebb {

Generator::Generator(Role& policy, RolloutJob rollout, ValidationJob validation, RandomKey seed,
                     int64_t longest_prompt)
    : policy_(policy),
      rollout_(std::move(rollout)),
      validation_(validation),
      seed_(seed),
      longest_prompt_(longest_prompt),
      softmax_{policy.source().tokenizer.size(), rollout_.temperature} {}

bool Generator::needs_copy() const {
  const RankGrid& grid = policy_.options().grid;
  return InferenceCopy::is_needed({grid.tensor.size(), grid.pipeline.size(), grid.expert.size()},
                                  policy_.options().fully_sharded) ||
         InferenceCopy::is_needed(policy_.model().config().numerics);
}

int64_t Generator::longest_sequence() const {
  return rollout_.has_episodes ? rollout_.max_episode_tokens.value()
                               : longest_prompt_ + rollout_.max_new_tokens;
}

std::unique_ptr<LanguageModel> Generator::decoding_model_without_storage() const {
  return std::make_unique<LanguageModel>(InferenceCopy::config_for(policy_.model().config()),
                                         policy_.options().dtype,
                                         InferenceCopy::grid_for(policy_.model().grid()));
}

const LanguageModel& Generator::decoding_model() const {
  return copy_ ? copy_->model() : policy_.language_model();
}

Footprint Generator::footprint() const {
  if (!needs_copy()) return {};
  const int64_t bytes = InferenceCopy::bytes(decoding_model_without_storage()->parameters());
  const StateFootprint copy{{kCopyRole, State::kInferenceCopy},
                            {{mapped_bytes(bytes, policy_.options().device), 0}}};
  return {{copy}};
}

std::vector<int64_t> Generator::row_choices(int64_t validation_samples) const {
  // More rows than this make the matmuls of a decode step no more efficient.
  constexpr int64_t kMostPlannedRows = 2048;
  std::vector<int64_t> choices = {rollout_.max_rows};
  if (!rollout_.plans_rows() || policy_.options().device.is_cpu()) return choices;
  const int64_t own_samples =
      divide_up(std::max(samples_in_flight(), validation_samples),
                InferenceCopy::grid_for(policy_.model().grid()).data.size());
  while (choices.front() < std::min(own_samples, kMostPlannedRows)) {
    choices.insert(choices.begin(), 2 * choices.front());
  }
  return choices;
}

RequestShape Generator::largest_request() const {
  // The episodes of a group may begin differently, and then they share no page.
  const int64_t shared = rollout_.has_episodes ? 1 : longest_prompt_;
  return {shared, rollout_.samples_per_prompt, longest_sequence() - shared};
}

/// The slots are counted so that rings never take more memory than pages for their layers would.
detail::CacheSize Generator::cache_size(int64_t pages, int64_t rows) const {
  // Sequences are often far shorter than their limit, so a high limit does not thin the slots out.
  constexpr int64_t kMostPagesForASlot = 4096 / kPageTokens;
  const int64_t samples = rollout_.samples_per_prompt;
  const int64_t pages_each = divide_up(largest_request().pages(samples), samples);
  int64_t window = 0;
  for (const int64_t each : policy_.model().config().windows) window = std::max(window, each);
  const int64_t pages_for_a_slot =
      std::max(std::min(pages_each / 2, kMostPagesForASlot), divide_up(window, kPageTokens) + 1);
  // An episode keeps its slot while it waits for its environment, and another takes its row. Pages
  // beyond a step's own are there for validation.
  const int64_t most = std::min(rollout_.has_episodes ? 2 * rows : rows,
                                std::max(samples_in_flight(), pages / pages_each));
  const int64_t beside_scratch = pages / pages_for_a_slot - 1;
  return {pages, std::clamp<int64_t>(beside_scratch, 1, most), pages_each * kPageTokens,
          rollout_.routing_replay};
}

std::vector<int64_t> Generator::cache_page_choices(int64_t prompts, int64_t rows) const {
  const RequestShape largest = largest_request();
  if (rollout_.cache_tokens) {
    const int64_t pages = divide_up(*rollout_.cache_tokens, kPageTokens);
    if (pages < largest.pages(1)) {
      throw SettingError("rollout.cache_tokens",
                         concat("the longest sequence needs ", largest.pages(1) * kPageTokens));
    }
    return {pages + Scheduler::kScratchPages};
  }
  // Balancing by tokens leaves a rank at most one request above an even share.
  const int ranks = InferenceCopy::grid_for(policy_.model().grid()).data.size();
  const int64_t own_requests = std::min(prompts, divide_up(prompts, ranks) + 1);
  const int64_t rows_each = std::min(rollout_.samples_per_prompt, rows);
  const int64_t most = std::min(own_requests, rows / rows_each) * largest.pages(rows_each);
  std::vector<int64_t> choices;
  for (int64_t pages = largest.pages(1); pages < most; pages += divide_up(pages, 32)) {
    choices.push_back(pages + Scheduler::kScratchPages);
  }
  choices.push_back(most + Scheduler::kScratchPages);
  return choices;
}

std::vector<int64_t> Generator::cache_bytes(const std::vector<int64_t>& page_choices,
                                            int64_t rows) const {
  const auto model = decoding_model_without_storage();
  std::vector<int64_t> bytes(page_choices.size());
  std::ranges::transform(page_choices, bytes.begin(), [&](int64_t pages) {
    return mapped_bytes(detail::CacheLayout(*model, cache_size(pages, rows)).bytes(),
                        policy_.options().device);
  });
  return bytes;
}

int64_t Generator::decode_bytes(int64_t validation_samples, int64_t rows) const {
  const auto copy = InferenceCopy::is_needed(policy_.model().config().numerics)
                        ? decoding_model_without_storage()
                        : nullptr;
  const Model& model = copy ? *copy : policy_.model();
  const auto of_engine = [&](const auto& sampling, int64_t samples) {
    return model.decode_bytes({.device = policy_.options().device,
                               .tokens = round_up(std::min(rows, samples), 64),
                               .longest_sequence = longest_sequence()},
                              /*truncates=*/sampling.top_k > 0 || sampling.top_p < 1);
  };
  return of_engine(rollout_, samples_in_flight()) + of_engine(validation_, validation_samples);
}

void Generator::materialize(const RoleRuntime& runtime) {
  if (needs_copy()) {
    copy_.emplace(policy_.language_model(), policy_.options().memory.bucket_size_mb,
                  runtime.engine);
  }
  cache_.emplace(decoding_model(), cache_size(runtime.sizes.cache_pages, decode_rows()),
                 runtime.engine);
  engine_.emplace(
      decoding_model(), *cache_,
      engine_options({softmax_, false, rollout_.top_k, rollout_.top_p}, samples_in_flight()));
  if (copy_) runtime.runner.add(kCopyRole, *copy_);
  runtime.runner.add(kCacheRole, *cache_);
}

std::optional<Phase> Generator::gather_phase() const {
  if (!needs_copy()) return std::nullopt;
  return Phase{.name = "gather",
               .needs = {{policy_.name(), State::kWeights}, {kCopyRole, State::kInferenceCopy}},
               .brief = true};
}

void Generator::gather() {
  copy_->fill();
  policy_.release_gathered();
}

Phase Generator::phase() const {
  const Need weights =
      needs_copy() ? Need{kCopyRole, State::kInferenceCopy} : Need{policy_.name(), State::kWeights};
  return {"rollout", {weights, {kCacheRole, State::kKvCache}}};
}

int64_t Generator::decode_rows() const {
  const int64_t planned = policy_.runtime().sizes.decode_rows;
  return planned > 0 ? planned : rollout_.max_rows;
}

RolloutOptions Generator::engine_options(const SamplingRule& sampling, int64_t samples) const {
  const ModelSource& source = policy_.source();
  const RunSizes& sizes = policy_.runtime().sizes;
  RolloutOptions options{.sampling = sampling,
                         .stop_tokens = rollout_.ignore_eos ? Tokens() : source.config.stop_tokens,
                         .max_rows = std::min(decode_rows(), samples),
                         .max_sequence_tokens = longest_sequence(),
                         .prefill_tokens = std::min(sizes.scoring_tokens,
                                                    detail::prefill_batch_tokens(source.config))};
  std::ranges::copy(rollout_.stop_token_ids, std::back_inserter(options.stop_tokens));
  if (!rollout_.stop.empty()) {
    options.ends_response = detail::StopStrings(rollout_.stop, source.tokenizer);
  }
  return options;
}

int64_t Generator::turn_limit(RandomKey key) const {
  const int64_t least = rollout_.random_min_new_tokens.value_or(rollout_.max_new_tokens);
  return least + key.at("limit").below(rollout_.max_new_tokens - least + 1);
}

TrajectoryBatch Generator::generate(const std::vector<const Prompt*>& prompts, int64_t step,
                                    int64_t first) {
  return generate(prompts, step, first, nullptr);
}

TrajectoryBatch Generator::generate(const std::vector<const Prompt*>& prompts, int64_t step,
                                    int64_t first, const OnEnd& on_end) {
  std::vector<Request> requests;
  for (const Prompt* prompt : prompts) {
    const RandomKey of_prompt = prompt_key(step, first + std::ssize(requests));
    Request& request = requests.emplace_back(Request{prompt->tokens, rollout_.max_new_tokens});
    for (int64_t sample = 0; sample < rollout_.samples_per_prompt; ++sample) {
      request.limits.push_back(turn_limit(request.keys.emplace_back(of_prompt.at(sample))));
    }
  }
  return run_requests(engine(), prompts, requests, on_end);
}

RolloutEngine& Generator::validation_engine(int64_t prompts) {
  if (validation_engine_) return *validation_engine_;
  const double temperature = validation_.temperature.value_or(
      validation_.samples_per_prompt > 1 ? softmax_.temperature : 0);
  const bool greedy = temperature == 0;
  const SamplingRule rule{{softmax_.vocab_size, greedy ? 1 : temperature},
                          greedy,
                          validation_.top_k,
                          validation_.top_p};
  return validation_engine_.emplace(decoding_model(), *cache_,
                                    engine_options(rule, prompts * validation_.samples_per_prompt));
}

TrajectoryBatch Generator::generate_for_validation(const std::vector<const Prompt*>& prompts) {
  return generate_for_validation(prompts, nullptr);
}

TrajectoryBatch Generator::generate_for_validation(const std::vector<const Prompt*>& prompts,
                                                   const OnEnd& on_end) {
  std::vector<Request> requests;
  for (const Prompt* prompt : prompts) {
    const RandomKey of_prompt = validation_key(std::ssize(requests));
    Request& request = requests.emplace_back(Request{prompt->tokens, rollout_.max_new_tokens});
    for (int64_t sample = 0; sample < validation_.samples_per_prompt; ++sample) {
      request.keys.push_back(of_prompt.at(sample));
    }
  }
  return run_requests(validation_engine(std::ssize(prompts)), prompts, requests, on_end);
}

TrajectoryBatch Generator::run_requests(RolloutEngine& engine,
                                        const std::vector<const Prompt*>& prompts,
                                        const std::vector<Request>& all, const OnEnd& on_end) {
  const RankGrid& grid = decoding_model().grid();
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
  detail::JobStop& stop = *policy_.runtime().stop;
  std::vector<std::vector<Response>> responses;
  try {
    stop.begin_pass(grid.data.rank());
    detail::StepProgress::expect(std::ssize(own) * group, "responses");
    responses = engine.generate(
        requests, [&] { return stop.next_iteration(); },
        [&](const EndedResponses& ended) {
          detail::StepProgress::advance(std::ssize(ended));
          EndedResponses by_prompt;
          for (const auto& [id, response] : ended)
            by_prompt[{own[id.request], id.sample}] = response;
          if (on_end) on_end(by_prompt);
        });
  } catch (const detail::NotFinite& error) {
    stop.fail(detail::Stopped::Cause::kDivergence, error);
  }
  stop.check();

  // Each rank fills its own rows, so that the sum holds them all.
  // A row's last two entries are its finish reason and its length.
  Tensor tokens = at::zeros({std::ssize(all) * group, width}, at::kInt);
  Tensor logprobs = at::zeros(tokens.sizes(), at::kFloat);
  for (size_t i = 0; grid.reports() && i < own.size(); ++i) {
    for (int64_t sample = 0; sample < group; ++sample) {
      const Response& response = responses[i][sample];
      const int64_t start = (own[i] * group + sample) * width;
      std::ranges::copy(response.tokens, tokens.data_ptr<TokenId>() + start);
      std::ranges::copy(response.logprobs, logprobs.data_ptr<float>() + start);
      tokens.data_ptr<TokenId>()[start + width - 2] = static_cast<TokenId>(response.finish.value());
      tokens.data_ptr<TokenId>()[start + width - 1] = static_cast<TokenId>(response.tokens.size());
    }
  }
  tokens = grid.world.sum(tokens);
  logprobs = grid.world.sum(logprobs);

  TrajectoryBatch batch;
  std::vector<float> column;
  for (const Prompt* prompt : prompts) {
    std::vector<TokenSpan> of_prompt;
    for (int64_t row = batch.size(); row < batch.size() + group; ++row) {
      const TokenId* ids = tokens.const_data_ptr<TokenId>() + row * width;
      const float* values = logprobs.const_data_ptr<float>() + row * width;
      of_prompt.emplace_back(ids, ids[width - 1]);
      column.insert(column.end(), values, values + ids[width - 1]);
      batch.records.push_back(prompt);
      batch.finish_reasons.push_back(static_cast<FinishReason>(ids[width - 2]));
    }
    batch.add_group(prompt->tokens, of_prompt);
  }
  batch.rollout_logprobs = at::tensor(column);
  policy_.count_forward(batch.pass_shape({0, batch.size()}));
  return batch;
}

}  // namespace ebb
