#pragma once

#include <deque>
#include <limits>
#include <memory>
#include <vector>

#include "core/host_store.h"
#include "core/region.h"
#include "core/timeline.h"

namespace ebb {

namespace detail {
class DiskTier;
struct DiskOptions;
}  // namespace detail

/// Moves state between a device and the host beside compute, with a stream for each direction.
/// All that is offloaded from one device shares one engine.
class CopyEngine {
 public:
  /// A stream of copies, and its name in a timeline.
  struct Lane {
    std::string name;
    Stream stream;
  };

  explicit CopyEngine(at::Device device,
                      int64_t host_budget_bytes = std::numeric_limits<int64_t>::max());

  /// One side may be a store on the disk.
  Event copy(const Lane& lane, const Event& after, const Tensor& target, const Tensor& source);

  /// Copies out after all the compute queued so far.
  Event copy_out(const Tensor& store, const Tensor& source) {
    return copy(outbound_, compute().record(), store, source);
  }

  /// Copies in after `stored`. Compute must wait for the result before it uses `target`.
  Event copy_in(const Tensor& target, const Tensor& store, const Event& stored) {
    return copy(inbound_, stored, target, store);
  }

  /// Releases a region after `last_use`, without waiting for it.
  void release(const std::shared_ptr<Region>& region, const Event& last_use);

  /// Notes that a released region's pages are needed for what `map` is about to be given.
  void reclaim(const Region& region);

  /// Maps a region, once reclaimed ones of at least its size have gone. So one bucket can come in
  /// while the next goes out, and the device never holds more than before or after the exchange.
  void map(Region& region);

  /// Waits until the pages of the reclaimed regions, or of all released ones, are gone.
  void finish_reclaiming();
  void finish_releases();

  at::Device device() const { return device_; }
  Stream compute() const { return Stream::current(device_); }
  const Stream& inbound() const { return inbound_.stream; }
  const Stream& outbound() const { return outbound_.stream; }
  HostStore& host_store() { return host_store_; }

  /// Adds the disk as a third tier. `allocate_on_disk` then returns stores of zeros, which have no
  /// memory of their own: see core/backing_store.h.
  void open_disk(const detail::DiskOptions& options);
  Tensor allocate_on_disk(int64_t bytes);
  int64_t disk_bytes() const;

  /// Throws if the disk has failed during a copy that has ended.
  void check_disk() const;

  /// The bytes copied so far, in both directions.
  int64_t moved_bytes() const { return moved_bytes_; }

  /// Null if nothing is being recorded.
  Timeline* timeline() const { return timeline_; }
  void record_into(Timeline* timeline) { timeline_ = timeline; }

 private:
  detail::DiskTier& disk() const;
  void reclaim_one();

  at::Device device_;
  Lane inbound_;
  Lane outbound_;
  HostStore host_store_;
  std::shared_ptr<detail::DiskTier> disk_;
  std::vector<std::weak_ptr<Region>> releasing_;  // In the order of their last uses.
  std::deque<std::shared_ptr<Region>> reclaimed_;
  int64_t reclaimed_room_ = 0;
  int64_t moved_bytes_ = 0;
  Timeline* timeline_ = nullptr;
};

}  // namespace ebb
