#pragma once

#include "model/config.h"

namespace ebb {

/// The size of one forward pass, from which its FLOPs in matmuls and attention follow.
struct PassShape {
  /// Adds a sequence's positions from `first` on. The earlier ones were computed for another.
  void add(int64_t first, int64_t length) {
    tokens += length - first;
    attended += (length * (length + 1) - first * (first + 1)) / 2;
  }

  /// The count for the usual block, from a config alone. `Model::forward_flops` serves any block.
  double flops(const ModelConfig& config, bool language_head) const {
    const int64_t queries = config.heads * config.head_size;
    const int64_t mlp_products = config.has_gated_mlp() ? 3 : 2;
    int64_t weights = 0;
    for (int64_t layer = 0; layer < config.layers; ++layer) {
      const int64_t mlp = config.has_experts_in(layer)
                              ? config.experts->per_token * config.experts->mlp_size +
                                    config.experts->shared_mlp_size
                              : config.mlp_size;
      weights += config.hidden_size *
                 (2 * queries + 2 * config.kv_heads * config.head_size + mlp_products * mlp);
    }
    const auto times = [](int64_t a, int64_t b) {
      return static_cast<double>(a) * static_cast<double>(b);
    };
    return 2 * times(tokens, weights) + 4 * times(attended, config.layers * queries) +
           (language_head ? 2 * times(response_tokens, config.vocab_size * config.hidden_size) : 0);
  }

  int64_t tokens = 0;
  int64_t attended = 0;  ///< Pairs of a query and a key.
  int64_t response_tokens = 0;
};

}  // namespace ebb
