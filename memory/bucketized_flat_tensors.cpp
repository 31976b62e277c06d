#include "memory/bucketized_flat_tensors.h"

#include <map>

#include "core/error.h"

namespace ebb {

BucketizedFlatTensors::BucketizedFlatTensors(const std::vector<Tensor>& tensors,
                                             double bucket_size_mb, CopyEngine& engine,
                                             const StoreOptions& store)
    : engine_(engine) {
  pack(tensors, bucket_size_mb, store);
}

void BucketizedFlatTensors::pack(const std::vector<Tensor>& tensors, double bucket_size_mb,
                                 const StoreOptions& store) {
  require(bucket_size_mb >= 0, "BucketizedFlatTensors: expected a bucket size of 0 or more, got ",
          bucket_size_mb);
  struct OpenBucket {
    std::vector<Tensor> tensors;
    int64_t bytes = 0;
  };
  std::map<at::ScalarType, OpenBucket> open;
  for (const std::vector<Tensor>& tied : group_tied(tensors)) {
    OpenBucket& bucket = open[tied[0].scalar_type()];
    const int64_t bytes = tied[0].numel() * tied[0].element_size();
    if (bucket_size_mb > 0 && bucket.bytes > 0 &&
        bucket.bytes + bytes > mebibytes(bucket_size_mb)) {
      buckets_.emplace_back(std::exchange(bucket, {}).tensors, engine_, store);
    }
    bucket.tensors.insert(bucket.tensors.end(), tied.begin(), tied.end());
    bucket.bytes += bytes;
  }
  for (const auto& [dtype, bucket] : open) buckets_.emplace_back(bucket.tensors, engine_, store);
}

void BucketizedFlatTensors::adopt(std::vector<Tensor> views, const StoreOptions& store) {
  Region* region = views.empty() ? nullptr : Region::of(views[0]);
  require(region != nullptr, "BucketizedFlatTensors::adopt: expected views of a region");
  buckets_.emplace_back(region->shared_from_this(), std::move(views), engine_, store);
}

Event BucketizedFlatTensors::move_all(Event (FlatTensors::*move)(), size_t first) {
  std::vector<Event> moves;
  moves.reserve(buckets_.size());
  for (size_t i = first; i < buckets_.size(); ++i) moves.push_back((buckets_[i].*move)());
  return Event::all(moves);
}

}  // namespace ebb
