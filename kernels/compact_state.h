#pragma once

#include "core/device.h"

/// Converts optimizer state between fp32 and the forms of kernels/cuda/compact_state.h. The work is
/// done on the host: inputs are flat tensors on any device, and results are on the CPU.
namespace ebb::detail {

/// fp32 main weights, from bf16 weights and int16 remainders.
Tensor join_weights(const Tensor& weights, const Tensor& remainders);

/// The reverse: the weights and the remainders.
std::pair<Tensor, Tensor> split_weights(const Tensor& main_weights);

/// The remainders that bring `weights` as near to `main_weights` as 16 bits can.
Tensor remainders_between(const Tensor& weights, const Tensor& main_weights);

/// Adam's moments for a run of one tensor's elements: in fp32, in bf16, or as 8-bit codes.
struct StoredMoments {
  /// Copies the values of moments that have the same form.
  void copy_from(const StoredMoments& source) const;

  /// The moments of some of the elements. They share the scales at their ends with their
  /// neighbours.
  StoredMoments part(Range elements) const;

  Tensor exp_avg;
  Tensor exp_avg_sq;
  Tensor scales;      ///< With codes, one int32 for each block that the run touches.
  int64_t phase = 0;  ///< The first element's place in its block.
};

/// The first and the second moments in fp32.
std::pair<Tensor, Tensor> decode_moments(const StoredMoments& stored);

/// Rounds fp32 moments into the form of `like`. With the `weights` that optimizer step `step` gave,
/// the rounding is stochastic. Without, it is to the nearest.
StoredMoments encode_moments(const Tensor& exp_avg, const Tensor& exp_avg_sq,
                             const StoredMoments& like, const Tensor& weights = {},
                             int64_t step = 0);

/// Turns codes that come with one scale for each element into blocks that start at `phase`. A block
/// whose elements have the same scale keeps its codes, and any other is quantized again. Padding
/// has codes and scales of zero, which go with any scale.
StoredMoments regroup_codes(const Tensor& exp_avg, const Tensor& exp_avg_sq,
                            const Tensor& element_scales, int64_t phase);

}  // namespace ebb::detail
