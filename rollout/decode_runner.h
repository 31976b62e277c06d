#pragma once

#include <map>
#include <span>

#include "core/cuda/runtime.h"
#include "core/random.h"
#include "kernels/sampler.h"
#include "model/language_model.h"
#include "rollout/kv_cache.h"

namespace ebb {

/// Where a row stands before a burst.
struct DecodeRow {
  TokenId token;     ///< The next input.
  int64_t position;  ///< The position of `token`.
  int64_t
      last_position;  ///< The row ends here. `pages` has slots for the positions that it reaches.
  RandomKey key;
  std::span<const int64_t> pages;
};

/// Runs decode steps on the model's own weights. On a GPU each step is one CUDA graph, which feeds
/// its tokens to the next, so the host reads nothing until a burst of steps is over.
class DecodeRunner {
 public:
  DecodeRunner(const LanguageModel& model, const KvCache& cache, SamplingRule rule,
               int64_t max_rows, int64_t max_row_pages, const Tokens& stop_tokens = {});

  /// Returns [steps, rows] on the host. A row ends at its last position or with a stop token, and
  /// its later tokens mean nothing.
  Sampled run(const std::vector<DecodeRow>& rows, int64_t steps);

 private:
  void load(const std::vector<DecodeRow>& rows, int64_t padded_rows);
  void step(int64_t rows);
  void replay_step(int64_t rows);

  const LanguageModel& model_;
  const KvCache& cache_;
  SamplingRule rule_;
  bool captures_;
  // Graphs hold the addresses of these.
  Tensor state_;
  Tensor page_table_;
  Tensor stop_tokens_;
  Tensor token_history_;
  Tensor logprob_history_;
  cuda::GraphPool pool_;
  std::map<int64_t, std::function<void()>> graphs_;  // By padded row count.
};

}  // namespace ebb
