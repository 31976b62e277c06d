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
  std::optional<SamplingRule> sampling;  ///< If set, it replaces the runner's rule.
  int64_t slot = 0;  ///< Where the cache holds its state, if the cache has slots.
};

/// Runs decode steps on the model's own weights. On a GPU each step is one CUDA graph, which feeds
/// its tokens to the next, so the host reads nothing until a burst of steps is over. A
/// graph holds its sampling rule, so if some row has another rule, only the forward pass is a
/// graph.
class DecodeRunner {
 public:
  DecodeRunner(const LanguageModel& model, const KvCache& cache, SamplingRule rule,
               int64_t max_rows, int64_t max_row_pages, const Tokens& stop_tokens = {});

  /// Returns [steps, rows] on the host. A row ends at its last position or with a stop token, and
  /// its later tokens mean nothing.
  Sampled run(const std::vector<DecodeRow>& rows, int64_t steps);

 private:
  struct RuleGroup {
    SamplingRule rule;
    Tensor rows;  // The indices of the rows that sample by this rule, on the device.
  };
  using Graphs = std::map<int64_t, std::function<void()>>;  // By padded row count.

  void load(const std::vector<DecodeRow>& rows, int64_t padded_rows);
  /// Returns no groups if every row follows the runner's rule.
  std::vector<RuleGroup> group_by_rule(const std::vector<DecodeRow>& rows) const;
  Tensor forward(int64_t rows);
  void advance(int64_t rows, const Sampled& sampled);
  void step(int64_t rows);
  void step_in_groups(int64_t rows, const std::vector<RuleGroup>& groups);
  void run_as_graph(Graphs& graphs, int64_t rows, const std::function<void()>& work);

  const LanguageModel& model_;
  const KvCache& cache_;
  SamplingRule rule_;
  bool captures_;
  // Graphs hold the addresses of these.
  Tensor state_;
  Tensor page_table_;
  Tensor ring_table_;  // The row of a page table for the ring of slot 0.
  Tensor stop_tokens_;
  Tensor token_history_;
  Tensor logprob_history_;
  Tensor hidden_;  // The output of `forward_graphs_`. It is allocated when they are first needed.
  cuda::GraphPool pool_;
  Graphs step_graphs_;
  Graphs forward_graphs_;
};

}  // namespace ebb
