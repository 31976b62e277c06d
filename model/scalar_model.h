#pragma once

#include "model/model.h"

namespace ebb {

/// A backbone with a few fp32 outputs: a critic, a reward model or a classifier.
class ScalarModel : public Model {
 public:
  /// It has one output per label of the config, or one if there are none.
  ScalarModel(ModelConfig config, at::TensorOptions options);

  /// [rows, outputs] for rows of hidden states.
  Tensor scores(const Tensor& hidden) const;

  /// [sequences, outputs]. As in `transformers`, an encoder is read at its first token, and a
  /// decoder at the last that is not the config's padding token.
  Tensor classify(const std::vector<TokenSpan>& sequences) const;

 private:
  std::optional<Linear> pooler_;
  Linear head_;
};

}  // namespace ebb
