#pragma once

#include "model/model.h"

namespace ebb::detail {

/// What a KV cache has room for.
struct CacheSize {
  int64_t pages = 0;
  /// The most sequences that hold a state at once. It counts only if the layout has slots.
  int64_t sequences = 0;
  int64_t longest_sequence = 0;
  bool records_routing = false;  ///< The pages also hold the experts that each token has chosen.
};

/// Where each layer of a model keeps what it caches.
///
/// Most layers keep keys and values in pages, which sequences take as they grow, and share. The
/// others keep a state of a fixed size in the sequence's slot. That is a recurrent layer's state,
/// or for a sliding layer a ring of pages that holds its window.
class CacheLayout {
 public:
  /// Layers with the same shape are stacked in one tensor, so that one kernel serves them all.
  struct Stack {
    std::vector<int64_t> layers;
    std::vector<int64_t> shape;  ///< [layers, pages or slots, ...]
    at::ScalarType dtype;
    bool in_slots;

    int64_t bytes() const;
  };

  /// The stack of the routing record has this in place of a layer's index.
  static constexpr int64_t kRoutingRecord = -1;

  CacheLayout(const Model& model, const CacheSize& size);

  /// A recurrent layer is in two stacks: that of its state, and then that of its history.
  const std::vector<Stack>& stacks() const { return stacks_; }
  int64_t bytes() const;

  /// The slots for sequences, without the scratch slot. It is 0 if no layer needs any.
  int64_t slots() const { return slots_; }

  /// The pages of each slot's ring. Position p is in its page p / kPageTokens % ring_pages.
  int64_t ring_pages() const { return ring_pages_; }
  bool has_ring(int64_t window) const { return window > 0 && ring_pages_ > 0; }

 private:
  void add(int64_t layer, std::vector<int64_t> shape, at::ScalarType dtype, bool in_slots);

  std::vector<Stack> stacks_;
  int64_t slots_ = 0;
  int64_t ring_pages_ = 0;
};

}  // namespace ebb::detail
