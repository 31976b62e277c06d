// Models now report these sizes themselves: see model/model.h.
#pragma once

#include "model/model.h"

namespace ebb {

/// Upper bounds on what a pass over a model takes from LibTorch's allocator.
struct [[deprecated("use Model::training_bytes and its siblings")]] ActivationSizes {
  int64_t scoring_bytes(const Model& model, int64_t tokens) const {
    return model.inference_bytes(shape(tokens));
  }
  int64_t training_bytes(const Model& model, int64_t tokens, Recompute recompute) const {
    return model.training_bytes(shape(tokens), recompute);
  }
  int64_t decoding_bytes(const Model& model, int64_t rows, bool truncates) const {
    return model.decode_bytes(shape(rows), truncates);
  }

  at::Device device;
  int64_t longest_sequence = 0;
  double response_share = 1;  ///< At most this share of a microbatch's tokens are responses'.
  double context_ratio = 1;   ///< A microbatch's keys over its tokens, where prompts are shared.

 private:
  MicrobatchShape shape(int64_t tokens) const {
    return {device, tokens, longest_sequence, response_share, context_ratio};
  }
};

}  // namespace ebb
