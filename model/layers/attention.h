#pragma once

#include "kernels/attention.h"
#include "kernels/delta_net.h"
#include "model/layers/block_pass.h"
#include "model/layers/linear.h"

namespace ebb {

/// What tokens attend to. It is all that differs between training, scoring and decoding.
class Attention {
 public:
  virtual ~Attention() = default;

  /// Rotates queries and keys by `cos_sin`, unless that is undefined, and returns [tokens, heads,
  /// head_size]. It may overwrite `qkv`.
  virtual Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                        const AttentionRule& rule) = 0;

  /// What a recurrent layer goes on from, whose convolution sees `history` earlier tokens. By
  /// default such a layer is refused.
  virtual detail::RecurrentContext recurrent_context(int64_t layer, int64_t history);

  /// The experts that the tokens take in a layer whose router has `chosen` some. A rollout may
  /// record them, and a later pass replay that record.
  virtual Tensor route(int64_t /*layer*/, const Tensor& chosen) { return chosen; }
};

/// Each token attends within its own packed sequence. Differentiable.
class PackedAttention : public Attention {
 public:
  /// `routing` is that of a PackedBatch.
  explicit PackedAttention(Boundaries boundaries, Tensor routing = {})
      : boundaries_(std::make_shared<const Boundaries>(std::move(boundaries))),
        routing_(std::move(routing)) {}

  Tensor attend(int64_t layer, const Tensor& qkv, const Tensor& cos_sin,
                const AttentionRule& rule) override;
  detail::RecurrentContext recurrent_context(int64_t layer, int64_t history) override;
  Tensor route(int64_t layer, const Tensor& chosen) override;

 private:
  std::shared_ptr<const Boundaries> boundaries_;           // Backward passes outlive this object.
  std::shared_ptr<const detail::DeltaSegments> segments_;  // The first recurrent layer makes them.
  Tensor routing_;
};

/// A block's projections around an Attention.
class SelfAttention {
 public:
  SelfAttention(ModelPart& part, const std::string& name, int64_t layer);

  /// The output for this tensor rank's tokens. It runs the collectives of tensor parallelism.
  Tensor forward(const Operand& input, const BlockPass& pass) const;

  /// The same with an RMSNorm of the values too, which has no weight. It sets `keys_and_values` to
  /// this rank's, normalised but not rotated. A layer that projects none reads them from there.
  Tensor forward(const Operand& input, const BlockPass& pass, Tensor& keys_and_values) const;

  /// This tensor rank's term of the output, from its heads. `cos_sin` is undefined for a model
  /// without rotary positions.
  Tensor operator()(const Operand& input, const Tensor& cos_sin, Attention& attention) const;

 private:
  Tensor angles_in(const BlockPass& pass) const;
  Tensor normalize_across_heads(const Tensor& qkv) const;
  Tensor normalize_queries_and_keys(const Tensor& qkv) const;
  Tensor attend(Tensor qkv, const Tensor& cos_sin, Attention& attention) const;
  Tensor normalized(const Tensor& qkv) const;

  const ModelPart* part_;
  int64_t layer_;
  int64_t head_size_;
  double norm_eps_;
  AttentionRule rule_;
  Linear qkv_;
  Parameter* query_norm_;
  Parameter* key_norm_;
  Parameter* sinks_;
  Linear out_;
};

}  // namespace ebb
