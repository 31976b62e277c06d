#pragma once

#include <optional>
#include <vector>

#include "core/copy_engine.h"
#include "core/parameter.h"
#include "core/region.h"
#include "parallel/group.h"

namespace ebb {

/// What the parameters of one buffer have in common.
struct BufferKind {
  at::ScalarType grad_dtype = at::kFloat;
  /// If set, the weights are views into a param buffer, at the gradients' offsets.
  std::optional<at::ScalarType> weight_dtype;
  bool expert = false;

  bool operator==(const BufferKind&) const = default;
};

/// A parameter, and the elements of a bucket that it takes.
struct Slot {
  Parameter* parameter = nullptr;
  Range range;

  /// The weight's elements that lie in `part`, a range of the bucket within this slot.
  Tensor weight_in(Range part) const;
};

/// A run of a buffer that is reduced, stepped and moved as one. It has regions of its own.
class Bucket {
 public:
  /// `group` is the ranks that hold the same parameters.
  /// With `streams_grads` the gradients stay offloaded, and pass through the device layer by layer.
  /// With `starts_offloaded` the weights must be placeholders, and their buffer starts released.
  Bucket(BufferKind kind, int64_t capacity, Group group, at::Device device,
         bool streams_grads = false, bool starts_offloaded = false);
  ~Bucket();
  Bucket(const Bucket&) = delete;
  Bucket& operator=(const Bucket&) = delete;

  /// Makes `main_grad`, and in a param buffer the weight, a view at `offset`. Offsets must rise.
  void add(Parameter& parameter, int64_t offset);

  /// Counts a parameter whose gradient is complete.
  void check_in() { ++checked_in_; }
  bool full() const { return checked_in_ == slots_.size(); }

  /// Starts to sum the gradients over the group: everywhere, or each shard on its own rank.
  void start_reduction(bool scatter);

  /// Orders later work after the reduction, if one is running.
  void drain() { reduction_.wait(); }

  /// Zeroes the gradients and the count.
  void reset();

  /// Drains the bucket, and releases its gradients' pages after the compute queued so far.
  void release_grads(CopyEngine& engine);

  /// Maps them again, and resets the bucket.
  void rebuild_grads();

  /// The weights of its parameters.
  std::vector<Tensor> weights() const;

  /// This rank's slice.
  Range shard() const { return group_.shard(capacity_); }

  Tensor grads() const { return grad_region_->flat(kind_.grad_dtype); }
  const std::shared_ptr<Region>& grad_region() const { return grad_region_; }

  /// Null if the weights are separate tensors.
  const std::shared_ptr<Region>& weight_region() const { return weight_region_; }

  bool streams_grads() const { return streams_grads_; }
  const BufferKind& kind() const { return kind_; }
  int64_t capacity() const { return capacity_; }
  const Group& group() const { return group_; }
  const std::vector<Slot>& slots() const { return slots_; }

 private:
  BufferKind kind_;
  int64_t capacity_;
  Group group_;
  bool streams_grads_;
  std::shared_ptr<Region> grad_region_;
  std::shared_ptr<Region> weight_region_;
  std::vector<Slot> slots_;
  size_t checked_in_ = 0;
  Collective reduction_;
};

}  // namespace ebb
