#include "rollout/decode_runner.h"

#include <bit>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/advance_rows.h"
#include "kernels/paged_attention.h"
#include "rollout/scheduler.h"

namespace ebb {
namespace {

/// The rows of the runner's state.
enum Field { kToken, kPosition, kLastPosition, kKey, kStep, kFields };

constexpr int64_t kHistorySteps = 32;

class DecodeAttention : public Attention {
 public:
  DecodeAttention(const KvCache& cache, Tensor page_table, Tensor positions)
      : cache_(cache), page_table_(std::move(page_table)), positions_(std::move(positions)) {}

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override {
    return attend_paged(qkv, cos_sin, cache_.layer(layer), page_table_, positions_, rule);
  }

 private:
  const KvCache& cache_;
  Tensor page_table_;
  Tensor positions_;
};

/// Rows are padded to a few batch sizes, because each size needs a CUDA graph of its own.
int64_t padded(int64_t rows, at::Device device) {
  if (device.is_cpu()) return rows;
  return rows <= 64 ? static_cast<int64_t>(std::bit_ceil<uint64_t>(std::max<int64_t>(rows, 8)))
                    : round_up(rows, 64);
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
  stop_tokens_ = at::tensor(stop_tokens, at::kLong).to(model.device());
  token_history_ = at::zeros({kHistorySteps, rows}, options);
  logprob_history_ = at::zeros({kHistorySteps, rows}, options.dtype(at::kFloat));
}

Sampled DecodeRunner::run(const std::vector<DecodeRow>& rows, int64_t steps) {
  const int64_t count = std::ssize(rows);
  const int64_t padded_rows = padded(count, model_.device());
  model_.parameters().await_updates();
  load(rows, padded_rows);
  const Sampled sampled{at::empty({steps, count}, state_.options()),
                        at::empty({steps, count}, logprob_history_.options())};
  for (int64_t first = 0; first < steps; first += kHistorySteps) {
    const int64_t taken = std::min(kHistorySteps, steps - first);
    if (first > 0) state_[kStep].zero_();
    for (int64_t i = 0; i < taken; ++i) captures_ ? replay_step(padded_rows) : step(padded_rows);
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
    std::ranges::copy(row.pages, table.data_ptr<int64_t>() + i * table.size(1));
  }
  state_.copy_(upload(state, state_.device()));
  page_table_.slice(0, 0, padded_rows)
      .slice(1, 0, most_pages)
      .copy_(upload(table, state_.device()));
}

void DecodeRunner::step(int64_t rows) {
  const Tensor state = state_.slice(1, 0, rows);
  const Tensor positions = state[kPosition];
  const Tensor table = page_table_.slice(0, 0, rows);
  DecodeAttention attention(cache_, table, positions);
  const Tensor hidden = model_.hidden_states(state[kToken], positions, attention);
  detail::advance_rows({state[kToken], positions, state[kLastPosition], state[kStep], table,
                        token_history_, logprob_history_},
                       model_.sample(hidden, state[kKey], positions, rule_), stop_tokens_,
                       Scheduler::kScratchPage);
}

void DecodeRunner::replay_step(int64_t rows) {
  if (const auto graph = graphs_.find(rows); graph != graphs_.end()) return graph->second();
  graphs_[rows] = pool_.run_and_capture([&] { step(rows); });
}

}  // namespace ebb
