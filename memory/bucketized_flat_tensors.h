#pragma once

#include <deque>

#include "memory/flat_tensors.h"

namespace ebb {

/// Any tensors, as FlatTensors of bounded size that move one after the other. Each move's event
/// follows that of every bucket.
class BucketizedFlatTensors {
 public:
  /// Starts empty.
  explicit BucketizedFlatTensors(CopyEngine& engine) : engine_(engine) {}

  BucketizedFlatTensors(const std::vector<Tensor>& tensors, double bucket_size_mb,
                        CopyEngine& engine, const StoreOptions& store = {});

  /// Packs further tensors, grouped by dtype, one bucket at a time: that takes at most one bucket
  /// of extra memory. A tensor above the limit is a bucket of its own. 0 is no limit.
  void pack(const std::vector<Tensor>& tensors, double bucket_size_mb,
            const StoreOptions& store = {});

  /// Makes one more bucket of the region that `views` lie in already.
  void adopt(std::vector<Tensor> views, const StoreOptions& store = {});

  /// The first `kept` buckets stay.
  Event offload(size_t kept = 0) { return move_all(&FlatTensors::offload, kept); }
  Event release() { return move_all(&FlatTensors::release); }
  Event onload() { return move_all(&FlatTensors::onload); }

  std::deque<FlatTensors>& buckets() { return buckets_; }
  const std::deque<FlatTensors>& buckets() const { return buckets_; }

 private:
  Event move_all(Event (FlatTensors::*move)(), size_t first = 0);

  CopyEngine& engine_;
  std::deque<FlatTensors> buckets_;
};

}  // namespace ebb
