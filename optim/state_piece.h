#pragma once

#include "kernels/compact_state.h"
#include "optim/bucket.h"
#include "optim/optimizer_options.h"
#include "optim/state_streamer.h"

namespace ebb::detail {

/// The bytes of the moments of `elements` of a bucket that has `slots` parameters. They hold the
/// first moments, then the second, and in int8 then the blocks' scales.
int64_t moment_bytes(MomentPrecision precision, int64_t elements, int64_t slots);

/// A run of one parameter's elements, with its state in the form in which it is stored.
struct StoredSlot {
  const Parameter& parameter;
  Range elements;
  Tensor weight, grad;
  Tensor main_weights;  ///< fp32, or int16 remainders. It is undefined for fp32 weights.
  StoredMoments moments;
};

/// What a pass over the optimizer's state does with each kind of tensor. One that it does not use
/// is undefined in its slots.
struct StateAccess {
  enum Use { kNone, kRead, kWrite };

  Use weights = kNone, grads = kNone, main_weights = kNone, moments = kNone;
};

/// One rank's optimizer state for a bucket, which it cuts into pieces that a StateStreamer can
/// hold.
class StatePieces {
 public:
  using Visit = std::function<void(const StoredSlot&)>;

  /// `main_weights` and `moments` are the state of the elements `owned`.
  StatePieces(const Bucket& bucket, Range owned, const Tensor& main_weights, const Tensor& moments,
              StateAccess access);

  /// Visits the slots of some elements where they are, also if that is offloaded.
  void visit_in_place(Range range, const Visit& visit) const;

  /// Visits all the slots on the device, in pieces of at most `limit` elements. `streamer` may be
  /// null if nothing is offloaded.
  void visit_on_device(StateStreamer* streamer, int64_t limit, const Visit& visit) const;

  /// The parts of the moments that `visit_on_device` gives its streamer, in order.
  std::vector<Tensor> streamed_moments(const StateStreamer& streamer, int64_t limit) const;

 private:
  /// The tensors of a piece come in this order. Those of the weights, one for each slot, are last.
  enum Part : size_t { kMainWeights, kExpAvg, kExpAvgSq, kScales, kGrads, kFirstWeight };

  int64_t offloaded_element_bytes() const;
  std::vector<Range> pieces(const StateStreamer* streamer, int64_t limit) const;
  std::vector<Tensor> parts_of(Range range) const;
  void visit_slots(Range range, const std::vector<Tensor>& parts, const Visit& visit) const;
  void stream(StateStreamer& streamer, Range range, const Visit& visit) const;
  Range scales_of(Range range) const;
  int64_t block_start(int64_t element) const;

  const Bucket& bucket_;
  Range owned_;
  StateAccess access_;
  Tensor main_weights_, exp_avg_, exp_avg_sq_, scales_;
};

}  // namespace ebb::detail
