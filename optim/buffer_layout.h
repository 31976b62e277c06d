#pragma once

#include <vector>

#include "optim/bucket.h"

namespace ebb {

struct BucketPlan {
  std::vector<Slot> slots;
  int64_t capacity = 0;  ///< In elements, padding included.
};

/// How a DDP wrapper arranges gradients and weights. A backend version is one of these, and a
/// memory manager that suits it.
class BufferLayout {
 public:
  virtual ~BufferLayout() = default;

  /// Parameters of equal kind share a buffer.
  virtual BufferKind buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const = 0;

  /// Cuts one buffer's parameters, which come in reverse order of use, into buckets whose
  /// capacities `ranks` divides. `bucket_elements` is the job's wish; 0 is no limit.
  virtual std::vector<BucketPlan> cut(const std::vector<Parameter*>& parameters,
                                      int64_t bucket_elements, int ranks) const = 0;

  /// Whether a full bucket is reduced while the backward pass goes on.
  virtual bool overlaps_reduction() const { return true; }

  /// Each rank has updated the weights in its shard of `bucket`, and is done with the gradients.
  /// Once the result is waited for, every rank has all the weights.
  virtual Collective gather_weights(const Bucket& bucket) const = 0;
};

struct BucketRule {
  int64_t elements = 0;        ///< A bucket closes once it holds this many. 0 is no limit.
  int64_t start_multiple = 1;  ///< Each parameter's offset is a multiple of this.
  int64_t end_multiple = 1;    ///< Each bucket's capacity is a multiple of this.
};

/// Lays parameters end to end. None is split between buckets.
std::vector<BucketPlan> cut_into_buckets(const std::vector<Parameter*>& parameters,
                                         BucketRule rule);

}  // namespace ebb
