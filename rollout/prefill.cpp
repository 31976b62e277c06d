#include "rollout/prefill.h"

#include "kernels/paged_attention.h"
#include "kernels/rotary.h"

namespace ebb::detail {

namespace {

void add_slots(const PrefillRow& row, Range positions, std::vector<int64_t>& slots) {
  for (int64_t position = positions.begin; position < positions.end; ++position) {
    slots.push_back(row.pages[position / kPageTokens] * kPageTokens + position % kPageTokens);
  }
}

class PrefillAttention : public Attention {
 public:
  PrefillAttention(const std::vector<PrefillRow>& rows, const Boundaries& queries,
                   const KvCache& cache, at::Device device)
      : queries_(queries), cache_(cache) {
    const bool reads_cache =
        std::ranges::any_of(rows, [](const PrefillRow& row) { return row.first_position > 0; });
    std::vector<int64_t> new_slots;
    std::vector<int64_t> context_slots;
    std::vector<int64_t> context_lengths;
    for (const PrefillRow& row : rows) {
      const int64_t end = context_lengths.emplace_back(row.first_position + std::ssize(row.tokens));
      add_slots(row, {row.first_position, end}, new_slots);
      if (reads_cache) add_slots(row, {0, end}, context_slots);
    }
    new_slots_ = upload(new_slots, device);
    if (!reads_cache) return;
    context_slots_ = upload(context_slots, device);
    contexts_.emplace(context_lengths, device);
  }

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override {
    if (cos_sin.defined()) rotate(qkv, rule.heads + rule.kv_heads, cos_sin);
    const Tensor cached = cache_.layer(layer);
    cached.index_copy_(0, new_slots_, rule.keys_and_values(qkv));
    if (!contexts_) return attend_packed(qkv, queries_, rule).out;
    return attend_segments(qkv, queries_, cached.index_select(0, context_slots_), *contexts_, rule)
        .out;
  }

 private:
  const Boundaries& queries_;
  const KvCache& cache_;
  Tensor new_slots_;
  // These two are set only if some row continues cached tokens.
  Tensor context_slots_;
  std::optional<Segments> contexts_;
};

}  // namespace

void prefill(const LanguageModel& model, const KvCache& cache,
             const std::vector<PrefillRow>& rows) {
  std::vector<int64_t> tokens;
  std::vector<int64_t> positions;
  std::vector<int64_t> lengths;
  for (const PrefillRow& row : rows) {
    tokens.insert(tokens.end(), row.tokens.begin(), row.tokens.end());
    lengths.push_back(std::ssize(row.tokens));
    for (int64_t i = 0; i < lengths.back(); ++i) positions.push_back(row.first_position + i);
  }
  const Boundaries queries(lengths, model.device());
  PrefillAttention attention(rows, queries, cache, model.device());
  model.hidden_states(upload(tokens, model.device()), upload(positions, model.device()), attention);
}

}  // namespace ebb::detail
