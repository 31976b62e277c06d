#pragma once

#include "optim/buffer_layout.h"

namespace ebb {

/// Megatron's MemoryBuffer: one bucket per grad dtype, reduced after the backward pass. Weights are
/// separate tensors, so updated ones are gathered through the gradients' own bytes.
class BufferLayoutV1 : public BufferLayout {
 public:
  BufferKind buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const override;
  std::vector<BucketPlan> cut(const std::vector<Parameter*>& parameters, int64_t bucket_elements,
                              int ranks) const override;
  bool overlaps_reduction() const override { return false; }
  Collective gather_weights(const Bucket& bucket) const override;
};

/// Megatron's GradBuffer: V1 cut into buckets, which are reduced during the backward pass.
class BufferLayoutV2 : public BufferLayoutV1 {
 public:
  std::vector<BucketPlan> cut(const std::vector<Parameter*>& parameters, int64_t bucket_elements,
                              int ranks) const override;
  bool overlaps_reduction() const override { return true; }
};

/// Megatron's ParamAndGradBuffer: weights are aligned views into a param buffer, and are gathered
/// in place.
class BufferLayoutV3 : public BufferLayout {
 public:
  BufferKind buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const override;
  std::vector<BucketPlan> cut(const std::vector<Parameter*>& parameters, int64_t bucket_elements,
                              int ranks) const override;
  Collective gather_weights(const Bucket& bucket) const override;
};

/// V3 with buffers of their own for experts, which only the ranks that hold them reduce and shard.
class BufferLayoutV4 : public BufferLayoutV3 {
 public:
  BufferKind buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const override;
};

}  // namespace ebb
