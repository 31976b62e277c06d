#include "rollout/engine.h"

#include <c10/util/ScopeExit.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/not_finite.h"
#include "data/batching.h"
#include "kernels/paged_attention.h"
#include "rollout/prefill.h"

namespace ebb {
namespace {

/// Between bursts the GPU idles while the host reads the tokens. Within one, rows that have ended
/// keep their place in the batch.
constexpr int64_t kGpuBurstSteps = 32;

}  // namespace

RolloutEngine::RolloutEngine(const LanguageModel& model, const KvCache& cache,
                             RolloutOptions options)
    : model_(model),
      cache_(cache),
      options_(std::move(options)),
      runner_(model, cache, options_.sampling, options_.max_rows,
              divide_up(options_.max_sequence_tokens, kPageTokens), options_.stop_tokens),
      scheduler_(empty_scheduler()) {
  require(options_.burst_steps.value_or(1) > 0, "RolloutEngine: burst_steps must be at least 1");
  require(options_.headroom_tokens >= 0, "RolloutEngine: headroom_tokens must not be negative");
}

Scheduler RolloutEngine::empty_scheduler() const {
  return {{}, cache_.pages(), options_.max_rows, options_.headroom_tokens, cache_.layout().slots()};
}

std::vector<std::vector<Response>> RolloutEngine::generate(const std::vector<Request>& requests) {
  return generate(requests, [] { return true; });
}

std::vector<std::vector<Response>> RolloutEngine::generate(const std::vector<Request>& requests,
                                                           const std::function<bool()>& goes_on) {
  return generate(requests, goes_on, nullptr);
}

std::vector<std::vector<Response>> RolloutEngine::generate(const std::vector<Request>& requests,
                                                           const std::function<bool()>& goes_on,
                                                           const OnEnd& on_end) {
  require(sequences_.empty(), "generate: the engine still holds ", sequences_.size(), " sequences");
  const auto forget_all = c10::make_scope_exit([&] {
    sequences_.clear();
    scheduler_ = empty_scheduler();
  });
  std::vector<int64_t> numbers(requests.size());
  std::ranges::transform(requests, numbers.begin(),
                         [&](const Request& request) { return add(request); });
  bool going_on = true;
  while (going_on && has_work()) {
    EndedResponses ended;
    for (const SequenceId id : step_while([&] { return going_on = goes_on(); })) {
      ended[{id.request - numbers.front(), id.sample}] = &response(id);
    }
    if (on_end && !ended.empty()) on_end(ended);
  }

  std::vector<std::vector<Response>> responses(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    for (int64_t sample = 0; sample < std::ssize(requests[i].keys); ++sample) {
      responses[i].push_back(remove({numbers[i], sample}));
    }
  }
  return responses;
}

void RolloutEngine::require_length(int64_t tokens) const {
  require(tokens <= options_.max_sequence_tokens, "generate: a request may reach ", tokens,
          " tokens, but the engine was made for ", options_.max_sequence_tokens);
}

int64_t RolloutEngine::add(const Request& request) {
  const int64_t prompt_tokens = std::ssize(request.prompt);
  require_length(prompt_tokens + request.max_new_tokens);
  require(request.limits.empty() || request.limits.size() >= request.keys.size(),
          "generate: a request has ", request.limits.size(), " limits for ", request.keys.size(),
          " samples");
  require(request.begun_tokens >= 0 && request.begun_tokens <= prompt_tokens,
          "generate: begun_tokens must be between 0 and the prompt's length");
  const auto prompt = std::make_shared<const Tokens>(request.prompt.begin(), request.prompt.end());
  const int64_t number =
      scheduler_.add({prompt_tokens, std::ssize(request.keys), request.max_new_tokens},
                     request.caches_prefix ? TokenSpan(*prompt) : TokenSpan(), request.goes_first);
  for (int64_t sample = 0; sample < std::ssize(request.keys); ++sample) {
    const int64_t limit = request.limits.empty() ? request.max_new_tokens
                                                 : std::clamp<int64_t>(request.limits[sample], 0,
                                                                       request.max_new_tokens);
    sequences_.emplace(SequenceId{number, sample},
                       Sequence{.prompt = prompt,
                                .key = request.keys[sample],
                                .limit = prompt_tokens + limit,
                                .reserved = prompt_tokens + request.max_new_tokens,
                                .keeps_cache = request.keeps_cache,
                                .sampling = request.sampling,
                                .caches_prefix = request.caches_prefix,
                                .turn = {prompt->end() - request.begun_tokens, prompt->end()}});
  }
  return number;
}

Tokens RolloutEngine::Sequence::all_tokens() const {
  Tokens all = *prompt;
  all.insert(all.end(), response.tokens.begin(), response.tokens.end());
  return all;
}

const RolloutEngine::Sequence& RolloutEngine::sequence(SequenceId id) const {
  const auto found = sequences_.find(id);
  require(found != sequences_.end(), "RolloutEngine: there is no sample ", id.sample,
          " of request ", id.request);
  return found->second;
}

RolloutEngine::Sequence& RolloutEngine::sequence(SequenceId id) {
  return const_cast<Sequence&>(std::as_const(*this).sequence(id));
}

const Response& RolloutEngine::response(SequenceId id) const { return sequence(id).response; }

void RolloutEngine::extend(SequenceId id, TokenSpan tokens, int64_t max_new_tokens) {
  Sequence& extended = sequence(id);
  Response& response = extended.response;
  require(extended.paused || response.finish, "extend: the sequence is still decoding");
  require(max_new_tokens > 0, "extend: a turn needs at least one new token");
  const int64_t limit = extended.length() + std::ssize(tokens) + max_new_tokens;
  require_length(limit);
  scheduler_.pause(id);
  // The last sampled token is never an input to the model, so it needs no room in the KV cache.
  scheduler_.resume(id, limit - max_new_tokens, limit - 1);
  response.tokens.insert(response.tokens.end(), tokens.begin(), tokens.end());
  response.logprobs.resize(response.tokens.size(), 0);
  response.sampled.resize(response.tokens.size(), false);
  response.finish.reset();
  extended.turn.clear();
  extended.limit = extended.reserved = limit;
  extended.paused = false;
}

void RolloutEngine::pause(SequenceId id) {
  Sequence& paused = sequence(id);
  require(!paused.response.finish, "pause: the sequence's turn has ended");
  scheduler_.pause(id);
  paused.paused = true;
}

void RolloutEngine::resume(SequenceId id) {
  Sequence& resumed = sequence(id);
  require(resumed.paused, "resume: the sequence is not paused");
  scheduler_.resume(id, resumed.length(), resumed.reserved - 1);
  resumed.paused = false;
}

void RolloutEngine::remember_prefix(SequenceId id) {
  const Sequence& own = sequence(id);
  if (own.caches_prefix) scheduler_.remember(id, TokenSpan(own.all_tokens()).first(own.cached));
}

/// Takes a sequence from the scheduler, which may keep its cache for later requests.
void RolloutEngine::release(SequenceId id) {
  const Sequence& own = sequence(id);
  if (!own.caches_prefix || cache_.layout().slots() == 0) return scheduler_.remove(id);
  Tokens cached = own.all_tokens();
  cached.resize(own.cached);
  scheduler_.save(id, std::move(cached));
}

Response RolloutEngine::remove(SequenceId id) {
  remember_prefix(id);
  release(id);
  Response response = std::move(sequence(id).response);
  if (!response.finish) response.finish = FinishReason::kAborted;
  sequences_.erase(id);
  return response;
}

std::vector<SequenceId> RolloutEngine::step() {
  return step_while([] { return true; });
}

std::vector<SequenceId> RolloutEngine::step_while(const std::function<bool()>& goes_on) {
  model_.parameters().require_resident("generate");
  cache_.require_resident();
  if (!has_work()) return {};
  const at::NoGradGuard no_grad;
  prefill(scheduler_.admit(), goes_on);
  if (!goes_on()) return {};
  decode_burst();
  std::vector<SequenceId> ended;
  const detail::RoutingRecord routing = cache_.routing();
  for (const Row& row : scheduler_.running()) {
    Sequence& own = sequence(row.id());
    if (!own.response.finish) continue;
    ended.push_back(row.id());
    if (routing.is_kept()) own.response.routing = routing.read(row.pages, own.cached);
  }
  for (const SequenceId id : ended) {
    remember_prefix(id);
    if (std::exchange(sequence(id).overran, false) && cache_.layout().slots() > 0)
      scheduler_.evict(id);
    sequence(id).keeps_cache ? scheduler_.pause(id) : release(id);
  }
  return ended;
}

void RolloutEngine::prefill(const Admission& admission, const std::function<bool()>& goes_on) {
  std::deque<Tokens> texts;
  std::vector<detail::PrefillRow> rows;
  std::vector<int64_t> lengths;
  // A cached token takes only its keys and values, and a new one at least 4 hidden states.
  const ModelConfig& config = model_.config();
  const ModelConfig::Heads sliding = config.heads_of(/*sliding=*/true);
  const int64_t keys =
      std::max(config.kv_heads * config.head_size, sliding.kv_heads * sliding.head_size);
  const int64_t copies = config.numerics.fp8_cache ? 4 : 2;  // Codes exist beside their values.
  const int64_t cached_per_new = std::max<int64_t>(4 * config.hidden_size / (copies * keys), 1);
  const auto add_row = [&](const Row& row, int64_t cached) {
    const Sequence& own = sequence(row.id());
    const int64_t end = own.length() - 1;
    if (cached >= end) return;
    const Tokens& all = texts.emplace_back(own.all_tokens());
    rows.push_back({TokenSpan(all).subspan(cached, end - cached), cached, row.pages, row.slot});
    lengths.push_back(end - cached + divide_up(cached, cached_per_new));
    prefilled_tokens_ += end - cached;
  };
  for (const Row& row : admission.prefills) add_row(row, row.found_tokens);
  for (const Row& row : admission.recomputed) add_row(row, 0);
  for (const Row& row : admission.resumed) add_row(row, sequence(row.id()).cached);

  for (const int64_t slot : admission.new_slots) cache_.clear_slot(slot);
  for (const Indices& members :
       cut_by_tokens(all_indices(std::ssize(lengths)), lengths, options_.prefill_tokens)) {
    if (!goes_on()) return;
    std::vector<detail::PrefillRow> batch;
    for (const int64_t member : members) batch.push_back(rows[member]);
    detail::prefill(model_, cache_, batch);
  }
  cache_.copy_pages(admission.copy_sources, admission.copy_targets);
  for (const auto& [source, target] : admission.forked_slots) cache_.copy_slot(source, target);
}

void RolloutEngine::reserve_pages(int64_t steps) {
  const std::vector<Row> preempted = scheduler_.reserve([&](const Row& row) {
    const Sequence& own = sequence(row.id());
    return own.length() - 1 + std::clamp<int64_t>(own.tokens_left(), 1, steps);
  });
  for (const Row& row : preempted) sequence(row.id()).cached = std::ssize(row.pages) * kPageTokens;
}

void RolloutEngine::decode_burst() {
  const int64_t most_steps =
      options_.burst_steps.value_or(model_.device().is_cuda() ? kGpuBurstSteps : 1);
  reserve_pages(most_steps);
  std::vector<const Row*> rows;
  for (const Row& row : scheduler_.running()) rows.push_back(&row);
  // Decode attention reads a page once for neighbouring rows, so rows that found the same prefix at
  // different times are brought together.
  if (std::ranges::any_of(rows, [](const Row* row) { return row->found_pages > 0; })) {
    std::ranges::sort(rows, {}, &Row::pages);
  }
  std::vector<DecodeRow> inputs;
  int64_t most_left = 0;
  for (const Row* each : rows) {
    const Row& row = *each;
    const Sequence& own = sequence(row.id());
    inputs.push_back(
        {.token = own.response.tokens.empty() ? own.prompt->back() : own.response.tokens.back(),
         .position = own.length() - 1,
         .last_position = own.limit - 2,
         .key = own.key,
         .pages = row.pages,
         .sampling = own.sampling,
         .slot = row.slot});
    most_left = std::max(most_left, own.tokens_left());
  }
  const int64_t steps = std::min(most_left, most_steps);
  const Sampled sampled = runner_.run(inputs, steps);
  const auto tokens = sampled.tokens.accessor<int64_t, 2>();
  const auto logprobs = sampled.logprobs.accessor<float, 2>();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    Sequence& own = sequence(rows[i]->id());
    own.overran = steps > 0 && own.tokens_left() == 0;  // The device runs every row at least once.
    for (int64_t step = 0; step < steps && own.tokens_left() > 0; ++step) {
      append(own, static_cast<TokenId>(tokens[step][i]), logprobs[step][i]);
      // The device knows a row's limit and the stop tokens, but not `ends_response`.
      own.overran = own.response.finish && step + 1 < steps && own.length() < own.limit &&
                    std::ranges::count(options_.stop_tokens, own.response.tokens.back()) == 0;
    }
    if (own.tokens_left() == 0 && !own.response.finish) own.response.finish = FinishReason::kLength;
    own.cached = own.length() - 1;
  }
}

void RolloutEngine::append(Sequence& sequence, TokenId token, float logprob) const {
  if (std::isnan(logprob)) {
    throw detail::NotFinite("generate: the model's logits are not finite in ",
                            precision_name(model_.dtype()),
                            "; its weights have diverged, or overflow that precision");
  }
  Response& response = sequence.response;
  response.tokens.push_back(token);
  response.logprobs.push_back(logprob);
  response.sampled.push_back(true);
  if (options_.ends_response) sequence.turn.push_back(token);
  if (std::ranges::count(options_.stop_tokens, token) > 0 ||
      (options_.ends_response && options_.ends_response(sequence.turn))) {
    response.finish = FinishReason::kStop;
  }
}

}  // namespace ebb
