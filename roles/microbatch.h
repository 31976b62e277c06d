#pragma once

#include "data/batching.h"
#include "model/model.h"
#include "parallel/group.h"
#include "roles/trajectory_batch.h"

namespace ebb {

/// Some samples of a batch, packed on a device. A prompt that several of them share is packed once.
class Microbatch {
 public:
  /// A microbatch without samples is a filler, which lets a rank take part in the collectives of
  /// ranks that have more work. It repeats some samples, and must count for nothing.
  Microbatch(const TrajectoryBatch& batch, const Indices& samples, at::Device device);

  /// The same on a model's device. With `replays_routing`, the tokens take the experts that the
  /// batch holds for them, if it holds any.
  Microbatch(const TrajectoryBatch& batch, const Indices& samples, const Model& model,
             bool replays_routing);

  bool is_filler() const { return filler_; }
  const PackedBatch& packed() const { return batch_; }

  /// The hidden state before each response token, which gives its log-probability and its value.
  /// For an encoder, it is the state of each sample's first token.
  Tensor response_states(const Tensor& hidden, const ModelConfig& config) const {
    return hidden.index_select(
        0, config.is_decoder() ? rows_ : batch_.boundaries.device_offsets.slice(0, 0, -1));
  }

  /// The sum of each response's `values`, which has one for each target. Differentiable.
  Tensor response_sums(const Tensor& values) const;

  /// For each target, the mean of its response's `values`.
  Tensor response_means(const Tensor& values) const;

  /// How many samples each packed token belongs to. That is more than 1 in a shared prompt.
  Tensor token_weights() const;

  /// The response tokens that are in the loss. These are the microbatch's targets.
  const Tensor& targets() const { return targets_; }

  /// The targets' entries in a host column, on the device.
  Tensor take(const Tensor& column) const {
    return upload(column.index_select(0, entries_), rows_.device());
  }

  /// Writes the targets' entries in a device column.
  void put(const Tensor& column, const Tensor& values) const {
    if (!filler_) column.index_copy_(0, upload(entries_, rows_.device()), values);
  }

 private:
  bool filler_;
  std::vector<int64_t> prefixes_;
  std::vector<int64_t> target_counts_;
  PackedBatch batch_;
  Tensor rows_;
  Tensor targets_;
  Tensor entries_;
};

/// Divides samples among the data-parallel ranks, and into microbatches, by token count.
struct WorkDivision {
  Group data;
  int64_t microbatch_tokens;
  bool lockstep = false;  ///< A pass has collectives, so fillers give all ranks as many passes.

  /// This rank's microbatches of a range of samples. There may be none.
  std::vector<Indices> own_part(const TrajectoryBatch& batch, Range samples) const;
};

}  // namespace ebb
