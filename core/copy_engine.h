#pragma once

#include <limits>
#include <memory>
#include <vector>

#include "core/host_store.h"
#include "core/region.h"
#include "core/stream.h"

namespace ebb {

/// Moves state between a device and the host beside compute, with a stream for each direction.
/// All that is offloaded from one device shares one engine.
class CopyEngine {
 public:
  explicit CopyEngine(at::Device device,
                      int64_t host_budget_bytes = std::numeric_limits<int64_t>::max());

  /// Copies out after all the compute queued so far.
  Event copy_out(const Tensor& store, const Tensor& source);

  /// Copies in after `stored`. Compute must wait for the result before it uses `target`.
  Event copy_in(const Tensor& target, const Tensor& store, const Event& stored);

  /// Releases a region after `last_use`, without waiting for it.
  void release(const std::shared_ptr<Region>& region, const Event& last_use);

  /// Waits until the pages of every released region are back with the system.
  void finish_releases();

  at::Device device() const { return device_; }
  Stream compute() const { return Stream::current(device_); }
  const Stream& inbound() const { return inbound_; }
  const Stream& outbound() const { return outbound_; }
  HostStore& host_store() { return host_store_; }

  /// The bytes copied so far, in both directions.
  int64_t moved_bytes() const { return moved_bytes_; }

 private:
  Event copy(const Stream& stream, const Event& after, const Tensor& target, const Tensor& source);

  at::Device device_;
  Stream inbound_;
  Stream outbound_;
  HostStore host_store_;
  std::vector<std::weak_ptr<Region>> releasing_;
  int64_t moved_bytes_ = 0;
};

}  // namespace ebb
