#pragma once

#include "model/layers/block.h"

namespace ebb {

/// What passes from block to block. The hidden state is `hidden + residual`: the addition is left
/// to the next PreNorm, whose kernel fuses it.
struct HiddenState {
  /// For a block that does not start with a PreNorm.
  Tensor sum() const;

  /// The same sum with its rounding error, for a block that hands it on as the residual.
  Residual as_residual() const;

  /// The same sum in fp32, which keeps all the residual's bits, and the state that has such a sum.
  Tensor exact_sum() const;
  static HiddenState of_exact_sum(const Tensor& sum, caffe2::TypeMeta dtype);

  /// The fields in their order, with the residual's two parts, and the state that has these fields.
  std::vector<Tensor> tensors() const;
  static HiddenState of_tensors(const std::vector<Tensor>& tensors);

  Tensor hidden;
  Residual residual;

  Tensor layer_input;  ///< The decoder sets it to the next block's per-layer embeddings.
  /// The keys and values that later layers share: those of full attention, and of sliding windows.
  Tensor full_kv;
  Tensor sliding_kv;
};

/// One transformer layer of a decoder. It serves training, scoring and decoding alike. Its layers
/// run the collectives, and state their memory, FLOPs and KV cache, so the block is only the
/// formula.
class DecoderBlock {
 public:
  DecoderBlock() = default;
  DecoderBlock(const DecoderBlock&) = delete;
  DecoderBlock& operator=(const DecoderBlock&) = delete;
  virtual ~DecoderBlock() = default;

  virtual HiddenState forward(const HiddenState& input, const BlockPass& pass) const = 0;
};

/// A norm in front of attention or an MLP. It first adds the pending residual.
class PreNorm {
 public:
  struct Output {
    Operand normed;
    Residual residual;  ///< The sum that was normalised.
  };

  PreNorm(ModelPart& part, const std::string& name);

  Output forward(const HiddenState& input, const BlockPass& pass) const;

 private:
  Norm norm_;
  bool quantizes_;  // The matmul that follows is in FP8.
};

/// A block's MLP, or its mixture of experts.
class FeedForward {
 public:
  FeedForward(ModelPart& part, const std::string& name, int64_t layer);

  /// The output for this tensor rank's tokens. It runs the collectives of tensor parallelism.
  /// With `ends_block`, the block returns this output as it is. Recomputation then skips a matmul.
  Tensor forward(const Operand& input, const BlockPass& pass, bool ends_block = false) const;

 private:
  std::variant<Mlp, MixtureOfExperts> mlp_;
};

/// The block of GPT-2, Llama and Qwen: x + attention(norm(x)), and then x + mlp(norm(x)).
class PreNormBlock : public DecoderBlock {
 public:
  PreNormBlock(ModelPart& part, int64_t layer, const std::string& name);

  HiddenState forward(const HiddenState& input, const BlockPass& pass) const override;

 private:
  PreNorm attention_norm_;
  SelfAttention attention_;
  PreNorm mlp_norm_;
  FeedForward mlp_;
};

}  // namespace ebb
