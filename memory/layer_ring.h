#pragma once

#include <deque>

#include "memory/flat_tensors.h"

namespace ebb::detail {

/// A ring buffer on the device, through which the offloaded weights or gradients of a model pass
/// layer by layer. While a layer is in use, its tensors are views of the ring. The layers that are
/// expected next are copied in behind it as far as there is room, and the host never waits.
class LayerRing {
 public:
  struct Member {
    std::string name;
    Tensor tensor;  ///< The parameter's own handle. It is streamed whenever it is offloaded.
    Tensor
        source;  ///< If it is defined, the values come from here and not from the tensor's store.
  };
  using Layer = std::vector<Member>;

  /// A weight is written back only if it has changed. Gradients always are, and start as zeros.
  enum class Kind { kWeights, kGrads };

  /// The room that a tensor takes in the ring.
  static int64_t room_for(int64_t bytes);

  /// The size of a ring for layers that take so much room each.
  static int64_t bytes(const std::vector<int64_t>& layer_bytes, Kind kind, bool prefetches);

  /// The ring starts released.
  LayerRing(Kind kind, std::vector<Layer> layers, int64_t bytes, CopyEngine& engine);
  ~LayerRing();
  LayerRing(const LayerRing&) = delete;
  LayerRing& operator=(const LayerRing&) = delete;

  void map();
  void release();
  const Region& region() const { return *region_; }

  /// Announces the order in which layers will be used. Another order only costs time.
  void expect(const std::vector<size_t>& order);

  /// Gives compute this layer in place of the last.
  void use(size_t layer);

  /// Puts the layer in use back, and forgets the expected order.
  void settle();

  /// Settles, after zeroing the stores of the layers that have not been used since `forget`.
  void zero_unused();
  void forget() { stored_.assign(layers_.size(), false); }

 private:
  struct Copy {
    const Member* member;
    Tensor home;  ///< The tensor's place in its own buffer.
    Tensor on_device;
    int64_t version = 0;
  };
  struct Visit {
    size_t layer;
    Range place;
    std::vector<Copy> copies;
    Event arrived;
  };

  bool start_visit(size_t layer);
  void prefetch();
  void attach();
  void end_visit();

  Kind kind_;
  std::vector<Layer> layers_;
  CopyEngine& engine_;
  CopyEngine::Lane inbound_;
  CopyEngine::Lane outbound_;
  std::shared_ptr<Region> region_;
  std::vector<bool> stored_;  // By layer: whether its stores hold its values.
  std::deque<size_t> expected_;
  std::deque<Visit> visits_;
  bool attached_ = false;  // Whether the first visit is in use.
  int64_t next_place_ = 0;
  std::vector<std::pair<Range, Event>> freed_;
};

}  // namespace ebb::detail
