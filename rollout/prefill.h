#pragma once

#include <span>

#include "model/language_model.h"
#include "rollout/kv_cache.h"

namespace ebb::detail {

/// Tokens whose keys and values are to be cached.
struct PrefillRow {
  TokenSpan tokens;
  int64_t first_position = 0;      ///< The sequence's earlier tokens are in the cache already.
  std::span<const int64_t> pages;  ///< The pages of the whole sequence.
  int64_t slot = 0;                ///< Its slot holds the state after the earlier tokens.
};

/// The tokens of a batch of prefills that keeps a GPU busy, and takes little of the KV cache's
/// room.
inline int64_t prefill_batch_tokens(const ModelConfig& config) {
  return divide_up(1 << 23, config.hidden_size);
}

/// Runs the rows through the model as one packed batch, and writes their keys and values to the
/// cache. Each token attends to the earlier tokens of its row, cached ones included.
void prefill(const LanguageModel& model, const KvCache& cache, const std::vector<PrefillRow>& rows);

}  // namespace ebb::detail
