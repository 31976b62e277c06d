// Gemma 4's per-layer embeddings: each block gets a small input of its own for every token.
#pragma once

#include "model/autograd.h"
#include "model/layers/embedding.h"
#include "model/layers/linear.h"
#include "model/layers/token_split.h"

namespace ebb::detail {

/// Makes the inputs of all the blocks, from a table and from a projection of the token embeddings.
class LayerInputs {
 public:
  LayerInputs(ModelPart& part, const std::string& name);

  /// `embedded` and the results have this tensor rank's tokens.
  Tensors forward(const Tensor& tokens, const Tensor& embedded, const TokenSplit& split) const;

 private:
  const ModelConfig* config_;
  Embedding table_;
  Linear projection_;
  Parameter* norm_;
};

/// out(gelu(gate(x)) * layer_input), for this tensor rank's tokens.
class LayerInputGate {
 public:
  LayerInputGate(ModelPart& part, const std::string& name);

  Tensor forward(const Tensor& x, const Tensor& layer_input) const;

 private:
  bool is_batch_invariant_;
  Linear gate_;
  Linear out_;
};

}  // namespace ebb::detail
