#pragma once

#include "data/packing.h"
#include "model/layers/block.h"
#include "model/recompute.h"

namespace ebb {

struct PassOptions {
  PassOptions(Recompute recompute = Recompute::kNone, Tensor carried = {},
              RouterWatch watch = nullptr)
      : recompute(recompute), carried(std::move(carried)), watch(std::move(watch)) {}

  Recompute recompute;
  Tensor carried;  ///< The previous pipeline stage's output.
  RouterWatch watch;
};

/// A transformer without its head.
class Backbone {
 public:
  virtual ~Backbone() = default;

  /// [tokens, hidden_size] for packed `tokens`, without gradients.
  virtual Tensor forward(const Tensor& tokens, const Tensor& positions,
                         Attention& attention) const = 0;

  /// The same for scoring and training. A pipeline stage before the last returns the next stage's
  /// input.
  virtual Tensor forward_packed(const PackedBatch& batch, const PassOptions& /*options*/) const {
    PackedAttention attention(batch.boundaries);
    return forward(batch.tokens, batch.positions, attention);
  }

  virtual Parameter& token_embeddings() const = 0;

  /// Computes the tables that no checkpoint holds.
  virtual void fill_derived_tables() {}
};

}  // namespace ebb
