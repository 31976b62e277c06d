#pragma once

#include <functional>

#include "optim/bucket.h"

namespace ebb::detail {

/// What the DDP wrapper and the optimizer need of a memory manager that streams a model's weights
/// or gradients layer by layer.
class BucketStreamer {
 public:
  virtual ~BucketStreamer() = default;

  /// Writes back the layer that is on the device, so that every parameter's tensors are views of
  /// their own buffers again.
  virtual void settle() = 0;

  /// The same, and the stores of the gradients that no backward pass has reached are zeroed.
  virtual void complete_grads() = 0;

  /// The stored gradients count as zeros from now on.
  virtual void forget_grads() = 0;

  /// Runs a collective with the bucket's gradients on the device, and stores the result.
  virtual void with_grads(const Bucket& bucket, const std::function<void()>& reduce) = 0;

  /// The same with the bucket's weights. Its grad buffer is there too, with unspecified contents.
  virtual void with_weights(const Bucket& bucket, const std::function<void()>& gather) = 0;
};

}  // namespace ebb::detail
