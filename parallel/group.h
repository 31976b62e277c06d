#pragma once

#include <functional>
#include <memory>

#include "core/arithmetic.h"
#include "core/device.h"

namespace c10d {
class Backend;
}

namespace ebb {

/// A collective that may still be running.
class [[nodiscard]] Collective {
 public:
  Collective() = default;
  explicit Collective(std::function<void()> wait) : wait_(std::move(wait)) {}

  /// Orders later work after the collective: the current stream's on a GPU, the host's otherwise.
  void wait() {
    if (wait_) std::exchange(wait_, nullptr)();
  }

 private:
  std::function<void()> wait_;
};

/// Ranks that take part in collectives together. Each must call them in the same order.
/// The default group is this rank alone, and its collectives cost nothing.
class Group {
 public:
  Group() = default;

  /// `device` is where the backend's tensors live.
  Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device);

  int rank() const { return rank_; }
  int size() const { return size_; }

  /// This rank's part of `count` elements.
  Range shard(int64_t count) const { return Range{0, count}.part(rank_, size_); }

  /// This rank's part of a flat tensor whose length the group's size divides.
  Tensor shard(const Tensor& flat) const;

  /// Sums in place.
  Collective all_reduce(const Tensor& tensor) const;

  /// Leaves the sum in this rank's shard of `flat`. The rest is unspecified.
  Collective reduce_scatter(const Tensor& flat) const;

  /// Fills the other ranks' shards of `flat`.
  Collective all_gather(const Tensor& flat) const;

  /// The sum over ranks, on the host, of a tensor from any device. Blocks.
  Tensor sum(const Tensor& tensor) const;

  /// The least of every rank's `value`. Blocks.
  int64_t min(int64_t value) const;

  /// Blocks until every rank has arrived.
  void barrier() const { min(0); }

 private:
  std::shared_ptr<c10d::Backend> backend_;
  at::Device device_ = at::kCPU;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace ebb
