#include "optim/layouts.h"

#include <numeric>

namespace ebb {
namespace {

/// Holds every weight of the bucket exactly, and is no wider than its gradients.
at::ScalarType widest_weight_dtype(const Bucket& bucket) {
  at::ScalarType dtype = bucket.slots().front().parameter->weight.scalar_type();
  for (const Slot& slot : bucket.slots()) {
    dtype = at::promote_types(dtype, slot.parameter->weight.scalar_type());
  }
  return dtype;
}

}  // namespace

BufferKind BufferLayoutV1::buffer_for(const Parameter& /*parameter*/,
                                      at::ScalarType grad_dtype) const {
  return {.grad_dtype = grad_dtype};
}

std::vector<BucketPlan> BufferLayoutV1::cut(const std::vector<Parameter*>& parameters,
                                            int64_t /*bucket_elements*/, int ranks) const {
  return cut_into_buckets(parameters, {.end_multiple = ranks});
}

Collective BufferLayoutV1::gather_weights(const Bucket& bucket) const {
  const Tensor staged =
      bucket.grad_region()->view(0, {bucket.capacity()}, widest_weight_dtype(bucket));
  for (const Slot& slot : bucket.slots()) {
    const Range own = slot.range.intersect(bucket.shard());
    if (own.size() > 0) staged.slice(0, own.begin, own.end).copy_(slot.weight_in(own));
  }
  return Collective([&bucket, staged, gather = bucket.group().all_gather(staged)]() mutable {
    gather.wait();
    for (const Slot& slot : bucket.slots()) {
      slot.weight_in(slot.range).copy_(staged.slice(0, slot.range.begin, slot.range.end));
    }
  });
}

std::vector<BucketPlan> BufferLayoutV2::cut(const std::vector<Parameter*>& parameters,
                                            int64_t bucket_elements, int ranks) const {
  return cut_into_buckets(parameters, {.elements = bucket_elements, .end_multiple = ranks});
}

BufferKind BufferLayoutV3::buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const {
  return {.grad_dtype = grad_dtype, .weight_dtype = parameter.weight.scalar_type()};
}

std::vector<BucketPlan> BufferLayoutV3::cut(const std::vector<Parameter*>& parameters,
                                            int64_t bucket_elements, int ranks) const {
  return cut_into_buckets(
      parameters,
      {.elements = bucket_elements, .start_multiple = 64, .end_multiple = std::lcm(ranks, 128)});
}

Collective BufferLayoutV3::gather_weights(const Bucket& bucket) const {
  return bucket.group().all_gather(bucket.weight_region()->flat());
}

BufferKind BufferLayoutV4::buffer_for(const Parameter& parameter, at::ScalarType grad_dtype) const {
  BufferKind kind = BufferLayoutV3::buffer_for(parameter, grad_dtype);
  kind.expert = parameter.traits.expert;
  return kind;
}

}  // namespace ebb
