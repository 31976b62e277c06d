#include "rollout/engine.h"

#include <algorithm>
#include <cmath>

#include "core/arithmetic.h"
#include "core/error.h"
#include "core/not_finite.h"
#include "data/batching.h"
#include "kernels/paged_attention.h"

namespace ebb {
namespace {

/// Between bursts a GPU idles while the host reads; within one, finished rows are dead weight.
constexpr int64_t kGpuBurstSteps = 16;

class PrefillAttention : public PackedAttention {
 public:
  PrefillAttention(const Boundaries& boundaries, const KvCache& cache, Tensor slots)
      : PackedAttention(boundaries), cache_(cache), slots_(std::move(slots)) {}

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override {
    Tensor out = PackedAttention::attend(layer, qkv, cos_sin, rule);  // It rotates `qkv` in place.
    cache_.layer(layer).index_copy_(0, slots_, rule.keys_and_values(qkv));
    return out;
  }

 private:
  const KvCache& cache_;
  Tensor slots_;
};

int64_t tokens_left(const Row& row, const Request& request, const Response& response) {
  const int64_t limit = request.limits.empty()
                            ? request.max_new_tokens
                            : std::min(request.limits.at(row.sample), request.max_new_tokens);
  return response.stopped ? 0 : limit - std::ssize(response.tokens);
}

}  // namespace

RolloutEngine::RolloutEngine(const LanguageModel& model, const KvCache& cache,
                             RolloutOptions options)
    : model_(model),
      cache_(cache),
      options_(std::move(options)),
      runner_(model, cache, options_.sampling, options_.max_rows,
              divide_up(options_.max_sequence_tokens, kPageTokens)) {
  require(options_.burst_steps.value_or(1) > 0, "RolloutEngine: burst_steps must be at least 1");
}

std::vector<std::vector<Response>> RolloutEngine::generate(const std::vector<Request>& requests) {
  return generate(requests, [] { return true; });
}

std::vector<std::vector<Response>> RolloutEngine::generate(const std::vector<Request>& requests,
                                                           const std::function<bool()>& goes_on) {
  model_.parameters().require_resident("generate");
  cache_.require_resident();
  const at::NoGradGuard no_grad;
  std::vector<RequestShape> shapes;
  Responses responses;
  for (const Request& request : requests) {
    const int64_t tokens = std::ssize(request.prompt) + request.max_new_tokens;
    require(tokens <= options_.max_sequence_tokens, "generate: a request may reach ", tokens,
            " tokens, but the engine was made for ", options_.max_sequence_tokens);
    shapes.push_back(
        {std::ssize(request.prompt), std::ssize(request.keys), request.max_new_tokens});
    responses.emplace_back(request.keys.size());
  }
  Scheduler scheduler(std::move(shapes), cache_.pages(), options_.max_rows);
  while (!scheduler.done()) {
    prefill(scheduler.admit(), requests, goes_on);
    if (!goes_on()) break;
    decode_burst(scheduler.running(), requests, responses);
    scheduler.retire([&](const Row& row) {
      return tokens_left(row, requests[row.request], responses[row.request][row.sample]) == 0;
    });
  }
  return responses;
}

void RolloutEngine::prefill(const Admission& admission, const std::vector<Request>& requests,
                            const std::function<bool()>& goes_on) const {
  std::vector<int64_t> lengths;
  lengths.reserve(admission.prefills.size());
  for (const Row& row : admission.prefills) {
    lengths.push_back(std::ssize(requests[row.request].prompt) - 1);
  }
  for (const Indices& members :
       cut_by_tokens(all_indices(std::ssize(lengths)), lengths, options_.prefill_tokens)) {
    if (!goes_on()) return;
    std::vector<TokenSpan> prompts;
    std::vector<int64_t> slots;
    for (const int64_t member : members) {
      const Row& row = admission.prefills[member];
      prompts.push_back(requests[row.request].prompt.first(lengths[member]));
      for (int64_t position = 0; position < lengths[member]; ++position) {
        slots.push_back(row.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
      }
    }
    const PackedBatch batch = pack(prompts, model_.device());
    PrefillAttention attention(batch.boundaries, cache_, upload(slots, model_.device()));
    model_.hidden_states(batch.tokens, batch.positions, attention);
  }
  cache_.copy_pages(admission.copy_sources, admission.copy_targets);
}

void RolloutEngine::decode_burst(const std::vector<Row>& rows, const std::vector<Request>& requests,
                                 Responses& responses) {
  std::vector<DecodeRow> inputs;
  int64_t most_left = 0;
  for (const Row& row : rows) {
    const Request& request = requests[row.request];
    const Response& response = responses[row.request][row.sample];
    const int64_t prompt_end = std::ssize(request.prompt) - 1;
    inputs.push_back(
        {.token = response.tokens.empty() ? request.prompt.back() : response.tokens.back(),
         .position = prompt_end + std::ssize(response.tokens),
         .last_position = prompt_end + request.max_new_tokens - 1,
         .key = request.keys[row.sample],
         .pages = row.pages});
    most_left = std::max(most_left, tokens_left(row, request, response));
  }
  const int64_t steps = std::min(
      most_left, options_.burst_steps.value_or(model_.device().is_cuda() ? kGpuBurstSteps : 1));
  const Sampled drawn = runner_.run(inputs, steps);
  const auto tokens = drawn.tokens.accessor<int64_t, 2>();
  const auto logprobs = drawn.logprobs.accessor<float, 2>();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    Response& response = responses[rows[i].request][rows[i].sample];
    for (int64_t step = 0;
         step < steps && tokens_left(rows[i], requests[rows[i].request], response) > 0; ++step) {
      if (std::isnan(logprobs[step][i])) {
        throw detail::NotFinite("generate: the model's logits are not finite in ",
                                precision_name(model_.dtype()),
                                "; its weights have diverged, or overflow that precision");
      }
      response.tokens.push_back(static_cast<TokenId>(tokens[step][i]));
      response.logprobs.push_back(logprobs[step][i]);
      response.stopped = std::ranges::count(options_.stop_tokens, response.tokens.back()) > 0 ||
                         (options_.ends_response && options_.ends_response(response.tokens));
    }
  }
}

}  // namespace ebb
