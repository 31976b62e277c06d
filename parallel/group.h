#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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
  /// Makes the backend for the ranks that give the same name, as `member` of `size`.
  using Connect = std::function<c10::intrusive_ptr<c10d::Backend>(const std::string& name,
                                                                  int member, int size)>;

  Group() = default;

  /// `device` is where the backend's tensors live. Only a group with `connect` can be split.
  Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device,
        Connect connect = nullptr);

  /// A fake process group, for working out sizes. It has no collectives.
  static Group fake(int rank, int size);
  [[deprecated("use fake")]] static Group imagined(int rank, int size) { return fake(rank, size); }

  /// The `size` ranks around this one that lie `stride` apart, with a backend of their own. All
  /// ranks call it, in the same order. The same name gives the same group again.
  Group split(const std::string& name, int size, int stride = 1) const;

  /// The first and the last rank. Any other is alone.
  Group ends() const;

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

  /// The same two between a whole tensor and a separate part of it.
  Collective reduce_scatter(const Tensor& part, const Tensor& whole) const;
  Collective all_gather(const Tensor& whole, const Tensor& part) const;

  /// Every rank's tensor, along a new first dimension.
  Tensor stack(const Tensor& tensor) const;

  Collective broadcast(const Tensor& tensor, int root) const;

  /// Sends rank r the next `sent[r]` rows, and returns the `received[r]` rows of each in turn.
  Tensor all_to_all(const Tensor& rows, std::vector<int64_t> sent,
                    std::vector<int64_t> received) const;

  /// Sends to `peer` and receives from it at once, so that two ranks that both send cannot
  /// deadlock. Either tensor may be undefined.
  void exchange(int peer, const Tensor& outgoing, const Tensor& incoming) const;

  /// The sum over ranks, on the host, of a tensor from any device. Blocks.
  Tensor sum(const Tensor& tensor) const;

  /// The least of every rank's `value`. Blocks.
  int64_t min(int64_t value) const;

  int64_t max(int64_t value) const { return -min(-value); }

  /// The text of the first rank that offers one. It is empty if none does. Blocks.
  std::string first_text(const std::optional<std::string>& offered) const;

  /// Blocks until every rank has arrived.
  void barrier() const { min(0); }

 private:
  struct Family;

  Group join(const std::string& name, int member, int size) const;
  c10d::Backend& backend() const;

  std::shared_ptr<c10d::Backend> backend_;
  std::shared_ptr<Family> family_;
  at::Device device_ = at::kCPU;
  int rank_ = 0;
  int size_ = 1;
};

}  // namespace ebb
