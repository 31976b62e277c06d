#include "rollout/prefill.h"

#include "kernels/fp8_cache.h"
#include "kernels/invariant_attention.h"
#include "kernels/paged_attention.h"
#include "kernels/rotary.h"

namespace ebb::detail {

namespace {

/// Where the rows' keys and values lie, in the pages or in the rings.
class CachedKeys {
 public:
  /// `ring_tokens` is 0 for the pages.
  CachedKeys(const std::vector<PrefillRow>& rows, int64_t ring_tokens, at::Device device) {
    const bool reads_cache =
        std::ranges::any_of(rows, [](const PrefillRow& row) { return row.first_position > 0; });
    std::vector<int64_t> kept_tokens;
    std::vector<int64_t> written;
    std::vector<int64_t> read;
    std::vector<int64_t> new_in_context;
    std::vector<int64_t> context_lengths;
    std::vector<InvariantAttention::QueryRun> runs;
    int64_t tokens = 0;
    for (const PrefillRow& row : rows) {
      const auto place_of = [&](int64_t position) {
        if (ring_tokens > 0) return row.slot * ring_tokens + position % ring_tokens;
        return row.pages[position / kPageTokens] * kPageTokens + position % kPageTokens;
      };
      const auto first_held = [&](int64_t end) {
        return ring_tokens > 0 ? std::max<int64_t>(end - ring_tokens, 0) : 0;
      };
      const int64_t end = row.first_position + std::ssize(row.tokens);
      const int64_t start = reads_cache ? first_held(row.first_position) : row.first_position;
      context_lengths.push_back(end - start);
      const auto origin = static_cast<int32_t>(std::ssize(read) - start);
      runs.push_back({static_cast<int32_t>(tokens), static_cast<int32_t>(row.tokens.size()),
                      static_cast<int32_t>(row.first_position), origin, origin});
      for (int64_t position = start; position < end; ++position) {
        read.push_back(place_of(position));
        if (position < row.first_position) continue;
        new_in_context.push_back(std::ssize(read) - 1);
        if (position >= first_held(end)) {
          kept_tokens.push_back(tokens);
          written.push_back(read.back());
        }
        ++tokens;
      }
    }
    written_ = upload(written, device);
    if (ring_tokens > 0) kept_tokens_ = upload(kept_tokens, device);
    if (!reads_cache) return;
    read_ = upload(read, device);
    contexts_.emplace(context_lengths, device);
    invariant_.emplace(std::move(runs));
    if (ring_tokens > 0) new_in_context_ = upload(new_in_context, device);
  }

  Tensor attend(const Tensor& qkv, const Boundaries& queries, const Tensor& cached,
                const AttentionRule& rule) const {
    const Tensor fresh = to_cache(rule.keys_and_values(qkv), rule);
    Tensor contexts;
    if (kept_tokens_.defined()) {
      // The new tokens overwrite the ring's oldest, which the first of them still attend to.
      if (contexts_)
        contexts = cached.index_select(0, read_).index_copy_(0, new_in_context_, fresh);
      cached.index_copy_(0, written_, fresh.index_select(0, kept_tokens_));
    } else {
      // A row may read pages that an earlier row of this batch writes.
      cached.index_copy_(0, written_, fresh);
      if (contexts_) contexts = cached.index_select(0, read_);
    }
    if (!contexts_) {
      if (rule.fp8_cache) rule.keys_and_values(qkv).copy_(from_cache(fresh, qkv, rule));
      return attend_packed(qkv, queries, rule).out;
    }
    contexts = from_cache(contexts, qkv, rule);
    if (rule.batch_invariant) return invariant_->attend(qkv, contexts, rule).out;
    return attend_segments(qkv, queries, contexts, *contexts_, rule).out;
  }

  const Tensor& written() const { return written_; }

 private:
  Tensor written_;
  Tensor kept_tokens_;  // The new tokens that the rings have room for.
  // These are set only if some row continues cached tokens.
  Tensor read_;
  Tensor new_in_context_;
  std::optional<Segments> contexts_;
  std::optional<InvariantAttention> invariant_;
};

class PrefillAttention : public Attention {
 public:
  PrefillAttention(const std::vector<PrefillRow>& rows, const Boundaries& queries,
                   const KvCache& cache)
      : rows_(rows), queries_(queries), cache_(cache) {}

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override {
    if (cos_sin.defined()) rotate(qkv, rule.heads + rule.kv_heads, cos_sin);
    const CacheLayout& layout = cache_.layout();
    const int64_t ring_tokens =
        layout.has_ring(rule.window) ? layout.ring_pages() * kPageTokens : 0;
    return keys_in(ring_tokens).attend(qkv, queries_, cache_.layer(layer), rule);
  }

  Tensor route(int64_t layer, const Tensor& chosen) override {
    const RoutingRecord record = cache_.routing();
    if (record.is_kept()) record.write(layer, keys_in(0).written(), chosen);
    return chosen;
  }

  RecurrentContext recurrent_context(int64_t layer, int64_t history) override {
    if (!segments_) {
      std::vector<int64_t> slots(rows_.size());
      std::ranges::transform(rows_, slots.begin(), &PrefillRow::slot);
      segments_ = std::make_shared<const DeltaSegments>(queries_, slots, history);
    }
    return {segments_, cache_.recurrent_state(layer)};
  }

 private:
  const CachedKeys& keys_in(int64_t ring_tokens) {
    return keys_.try_emplace(ring_tokens, rows_, ring_tokens, queries_.device_offsets.device())
        .first->second;
  }

  const std::vector<PrefillRow>& rows_;
  const Boundaries& queries_;
  const KvCache& cache_;
  // The first layer that needs one of these makes it.
  std::map<int64_t, CachedKeys> keys_;
  std::shared_ptr<const DeltaSegments> segments_;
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
  PrefillAttention attention(rows, queries, cache);
  model.hidden_states(upload(tokens, model.device()), upload(positions, model.device()), attention);
}

}  // namespace ebb::detail
