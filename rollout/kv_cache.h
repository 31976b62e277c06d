#pragma once

#include "core/copy_engine.h"
#include "kernels/delta_net.h"
#include "memory/memory_manager.h"
#include "model/model.h"
#include "rollout/cache_layout.h"
#include "rollout/routing_record.h"

namespace ebb {

/// Every layer's keys and values, in pages of kPageTokens, and the states that some layers keep for
/// each sequence. It is only ever dropped, never copied.
class KvCache : public MemoryManager {
 public:
  KvCache(const Model& model, const detail::CacheSize& size, CopyEngine& engine);

  /// A cache of pages alone. Sliding layers keep all their tokens in it, and recurrent ones are
  /// refused.
  KvCache(const Model& model, int64_t pages, CopyEngine& engine)
      : KvCache(model, detail::CacheSize{.pages = pages}, engine) {}

  /// The size of such a cache for this rank's part of the model.
  static int64_t bytes(const Model& model, int64_t pages);

  /// The same for a model with the usual blocks, whose part on this rank has the shape `config`.
  static int64_t bytes(const ModelConfig& config, at::ScalarType dtype, int64_t pages);

  int64_t pages() const { return pages_; }

  const detail::CacheLayout& layout() const { return layout_; }

  /// An attention layer's pages, or its rings, as [tokens, 2 * kv_heads, head_size], or in FP8 as
  /// [tokens, bytes].
  Tensor layer(int64_t index) const { return layers_.at(index)[0].flatten(0, 1); }

  detail::RecurrentState recurrent_state(int64_t index) const {
    return {layers_.at(index).at(0), layers_.at(index).at(1)};
  }

  detail::RoutingRecord routing() const {
    constexpr int64_t kRecord = detail::CacheLayout::kRoutingRecord;
    return detail::RoutingRecord(layers_.contains(kRecord) ? layer(kRecord) : Tensor());
  }

  void copy_pages(const std::vector<int64_t>& sources, const std::vector<int64_t>& targets) const;
  void copy_slot(int64_t source, int64_t target) const;

  /// Gives a slot the state of a sequence without tokens.
  void clear_slot(int64_t slot) const;

  void require_resident() const;

  std::set<const Region*> regions(State state) const override;

 private:
  void move_out(State state) override;
  void move_in(State state) override;

  CopyEngine& engine_;
  int64_t pages_;
  detail::CacheLayout layout_;
  std::shared_ptr<Region> region_;
  std::vector<Tensor> in_pages_;  // The layout's stacks.
  std::vector<Tensor> in_slots_;
  std::map<int64_t, std::vector<Tensor>> layers_;
};

}  // namespace ebb
