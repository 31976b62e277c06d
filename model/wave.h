#pragma once

#include "model/autograd.h"
#include "model/backbone.h"

namespace ebb::detail {

/// Keeps the blocks' inputs from a forward pass for its backward pass. The last in is the first
/// out.
class ActivationStack {
 public:
  virtual ~ActivationStack() = default;

  /// Announces the `count` pushes of a wave of `microbatches`, all of which come before its pops.
  virtual void begin(int64_t count, int64_t microbatches) = 0;
  /// Some of the tensors may be undefined.
  virtual void push(Tensors tensors) = 0;
  virtual Tensors pop() = 0;
};

/// Microbatches that all pass through one layer before any goes on to the next, so that a streamed
/// layer crosses PCIe once for them all. Every gradient gets its terms in the order that separate
/// passes would give, and so has the same bits. That does not hold for trained embeddings that are
/// tied to the head, whose waves must have one microbatch.
struct Wave {
  struct Member {
    const PackedBatch* batch;
    RouterWatch watch;
  };

  std::vector<Member> microbatches;
  /// Gets each microbatch's hidden states. In training it must run their backward pass.
  std::function<void(size_t index, const Tensor& hidden)> head;
  /// It is null for a pass without gradients. A training pass computes each block again.
  ActivationStack* activations = nullptr;
};

}  // namespace ebb::detail
