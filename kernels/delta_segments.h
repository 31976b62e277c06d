#pragma once

#include "kernels/boundaries.h"

namespace ebb::detail {

/// How a recurrent layer walks through a packed batch. All its layers share this.
///
/// A segment that continues a prefix starts from the prefix's last state and last tokens. In the
/// backward pass the prefix goes last, and starts from the sum of what those segments hand back.
class DeltaSegments {
 public:
  /// For training and scoring. `history` is how many earlier tokens the convolution sees.
  DeltaSegments(const Boundaries& boundaries, int64_t history);

  /// For a prefill. Each segment goes on from its slot of the cache, and leaves its state there.
  DeltaSegments(const Segments& segments, const std::vector<int64_t>& slots, int64_t history);

  /// The convolution's inputs before each segment, [segments, history, channels], from the batch's
  /// own `inputs`. They are zeros for a segment without a prefix.
  Tensor histories_in(const Tensor& inputs) const;

  /// The backward pass of `histories_in`. It adds to `input_grads`.
  void add_history_grads(const Tensor& grads, const Tensor& input_grads) const;

  /// What the histories of a prefill become after its `inputs`.
  Tensor histories_after(const Tensor& histories, const Tensor& inputs) const;

  std::vector<int64_t> lengths;
  std::vector<int64_t> prefixes;
  Tensor slots;  ///< It is defined only for a prefill.

  // These are the kernels' lists of DeltaChunk and of DeltaScan, on the device. The scans of one
  // launch start from the states that the one before has left.
  Tensor chunks;
  std::vector<Tensor> forward_launches;
  std::vector<Tensor> backward_launches;
  int64_t forward_states = 0;  ///< How many states the launches hand on.
  int64_t backward_states = 0;

 private:
  int64_t history_;
  // Each entry of the histories is a copy of this token, unless it lacks one.
  Tensor history_tokens_;
  Tensor lacks_token_;
  Tensor shifted_entries_;  // After a prefill, an entry that lacks a token takes this older one.
  Tensor copied_tokens_;    // The distinct tokens that histories hold.
  Tensor copies_;           // [copied tokens, entries]: 1 where the entry holds the token.
};

}  // namespace ebb::detail
