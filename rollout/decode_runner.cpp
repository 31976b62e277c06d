#include "rollout/decode_runner.h"

#include <bit>
#include <tuple>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/advance_rows.h"
#include "kernels/paged_attention.h"
#include "rollout/scheduler.h"

namespace ebb {
namespace {

/// The rows of the runner's state.
enum Field { kToken, kPosition, kLastPosition, kKey, kSlot, kStep, kFields };

constexpr int64_t kHistorySteps = 32;

class DecodeAttention : public Attention {
 public:
  DecodeAttention(const KvCache& cache, Tensor page_table, const Tensor& ring_table,
                  const Tensor& state)
      : cache_(cache), page_table_(std::move(page_table)), positions_(state[kPosition]) {
    if (cache.layout().slots() == 0) return;
    // A row that has ended is parked on the scratch page, and must leave its state as it is.
    slots_ = state[kSlot].masked_fill(page_table_.select(1, 0) == Scheduler::kScratchPage,
                                      detail::RecurrentState::kScratchSlot);
    if (ring_table.defined())
      ring_table_ = ring_table.add(slots_.unsqueeze(1), cache.layout().ring_pages());
  }

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override {
    const Tensor& table = cache_.layout().has_ring(rule.window) ? ring_table_ : page_table_;
    return attend_paged(qkv, cos_sin, cache_.layer(layer), table, positions_, rule);
  }

  detail::RecurrentContext recurrent_context(int64_t layer, int64_t /*history*/) override {
    return {.state = cache_.recurrent_state(layer), .row_slots = slots_};
  }

  Tensor route(int64_t layer, const Tensor& chosen) override {
    const detail::RoutingRecord record = cache_.routing();
    if (!record.is_kept()) return chosen;
    if (!places_.defined())
      places_ = detail::cache_slots(page_table_, positions_.unsqueeze(1)).squeeze(1);
    record.write(layer, places_, chosen);
    return chosen;
  }

 private:
  const KvCache& cache_;
  Tensor page_table_;
  Tensor positions_;
  Tensor slots_;
  Tensor ring_table_;
  Tensor places_;  // Where the rows' tokens go in the pages.
};

/// Rows are padded to a few batch sizes, because each size needs a CUDA graph of its own.
int64_t padded(int64_t rows, at::Device device) {
  if (device.is_cpu()) return rows;
  return rows <= 64 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(rows, 8)))
                    : round_up(rows, 64);
}

auto settings_of(const SamplingRule& rule) {
  return std::tuple(rule.softmax.vocab_size, rule.softmax.temperature, rule.greedy, rule.top_k,
                    rule.top_p);
}

}  // namespace

DecodeRunner::DecodeRunner(const LanguageModel& model, const KvCache& cache, SamplingRule rule,
                           int64_t max_rows, int64_t max_row_pages, const Tokens& stop_tokens)
    : model_(model),
      cache_(cache),
      rule_(rule),
      captures_(model.device().is_cuda() &&
                (!model.config().experts || MixtureOfExperts::stays_on_device(model.part()))) {
  const int64_t rows = padded(max_rows, model.device());
  const at::TensorOptions options = at::device(model.device()).dtype(at::kLong);
  state_ = at::zeros({kFields, rows}, options);
  page_table_ = at::zeros({rows, max_row_pages}, options);
  if (const int64_t ring_pages = cache.layout().ring_pages(); ring_pages > 0) {
    ring_table_ = at::arange(max_row_pages, options).remainder_(ring_pages);
  }
  stop_tokens_ = at::tensor(stop_tokens, at::kLong).to(model.device());
  token_history_ = at::zeros({kHistorySteps, rows}, options);
  logprob_history_ = at::zeros({kHistorySteps, rows}, options.dtype(at::kFloat));
}

Sampled DecodeRunner::run(const std::vector<DecodeRow>& rows, int64_t steps) {
  const int64_t count = std::ssize(rows);
  const int64_t padded_rows = padded(count, model_.device());
  model_.parameters().await_updates();
  load(rows, padded_rows);
  const std::vector<RuleGroup> groups = group_by_rule(rows);
  const Sampled sampled{at::empty({steps, count}, state_.options()),
                        at::empty({steps, count}, logprob_history_.options())};
  for (int64_t first = 0; first < steps; first += kHistorySteps) {
    const int64_t taken = std::min(kHistorySteps, steps - first);
    if (first > 0) state_[kStep].zero_();
    for (int64_t i = 0; i < taken; ++i) {
      groups.empty() ? step(padded_rows) : step_in_groups(padded_rows, groups);
    }
    const auto recorded = [&](const Tensor& history) {
      return history.slice(0, 0, taken).slice(1, 0, count);
    };
    sampled.tokens.narrow(0, first, taken).copy_(recorded(token_history_));
    sampled.logprobs.narrow(0, first, taken).copy_(recorded(logprob_history_));
  }
  return {download(sampled.tokens), download(sampled.logprobs)};
}

void DecodeRunner::load(const std::vector<DecodeRow>& rows, int64_t padded_rows) {
  const Tensor state = at::zeros(state_.sizes(), at::kLong);
  int64_t most_pages = 1;
  for (const DecodeRow& row : rows) most_pages = std::max(most_pages, std::ssize(row.pages));
  require(most_pages <= page_table_.size(1), "decode: a row has ", most_pages,
          " pages, but the runner was made for ", page_table_.size(1));
  const Tensor table = at::full({padded_rows, most_pages}, Scheduler::kScratchPage, at::kLong);
  auto fields = state.accessor<int64_t, 2>();
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    const DecodeRow& row = rows[i];
    fields[kToken][i] = row.token;
    fields[kPosition][i] = row.position;
    fields[kLastPosition][i] = row.last_position;
    fields[kKey][i] = static_cast<int64_t>(row.key.bits);
    fields[kSlot][i] = row.slot;
    std::ranges::copy(row.pages, table.data_ptr<int64_t>() + i * table.size(1));
  }
  state_.copy_(upload(state, state_.device()));
  page_table_.slice(0, 0, padded_rows)
      .slice(1, 0, most_pages)
      .copy_(upload(table, state_.device()));
}

std::vector<DecodeRunner::RuleGroup> DecodeRunner::group_by_rule(
    const std::vector<DecodeRow>& rows) const {
  const auto follows_runner = [&](const DecodeRow& row) {
    return !row.sampling || settings_of(*row.sampling) == settings_of(rule_);
  };
  if (std::ranges::all_of(rows, follows_runner)) return {};
  std::map<decltype(settings_of(rule_)), std::vector<int64_t>> members;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    members[settings_of(rows[i].sampling.value_or(rule_))].push_back(i);
  }
  std::vector<RuleGroup> groups;
  groups.reserve(members.size());
  for (const auto& [settings, indices] : members) {
    groups.push_back({rows[indices[0]].sampling.value_or(rule_), upload(indices, state_.device())});
  }
  return groups;
}

Tensor DecodeRunner::forward(int64_t rows) {
  const Tensor state = state_.slice(1, 0, rows);
  DecodeAttention attention(cache_, page_table_.slice(0, 0, rows), ring_table_, state);
  return model_.hidden_states(state[kToken], state[kPosition], attention);
}

void DecodeRunner::advance(int64_t rows, const Sampled& sampled) {
  const Tensor state = state_.slice(1, 0, rows);
  detail::advance_rows({state[kToken], state[kPosition], state[kLastPosition], state[kStep],
                        page_table_.slice(0, 0, rows), token_history_, logprob_history_},
                       sampled, stop_tokens_, Scheduler::kScratchPage);
}

void DecodeRunner::step(int64_t rows) {
  run_as_graph(step_graphs_, rows, [&] {
    const Tensor state = state_.slice(1, 0, rows);
    advance(rows, model_.sample(forward(rows), state[kKey], state[kPosition], rule_));
  });
}

void DecodeRunner::step_in_groups(int64_t rows, const std::vector<RuleGroup>& groups) {
  if (!hidden_.defined()) {
    hidden_ = at::empty({state_.size(1), model_.config().hidden_size},
                        state_.options().dtype(model_.dtype()));
  }
  run_as_graph(forward_graphs_, rows, [&] { hidden_.slice(0, 0, rows).copy_(forward(rows)); });
  // Rows that only pad the batch are in no group, and keep these zeros.
  const Sampled all{at::zeros({rows}, state_.options()),
                    at::zeros({rows}, logprob_history_.options())};
  for (const RuleGroup& group : groups) {
    const Tensor state = state_.index_select(1, group.rows);
    const Sampled own = model_.sample(hidden_.index_select(0, group.rows), state[kKey],
                                      state[kPosition], group.rule);
    all.tokens.index_copy_(0, group.rows, own.tokens);
    all.logprobs.index_copy_(0, group.rows, own.logprobs);
  }
  advance(rows, all);
}

void DecodeRunner::run_as_graph(Graphs& graphs, int64_t rows, const std::function<void()>& work) {
  if (!captures_) return work();
  if (const auto graph = graphs.find(rows); graph != graphs.end()) return graph->second();
  graphs[rows] = pool_.run_and_capture(work);
}

}  // namespace ebb
