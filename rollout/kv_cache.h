#pragma once

#include "core/copy_engine.h"
#include "memory/memory_manager.h"
#include "model/model.h"

namespace ebb {

/// Every layer's keys and values, in pages of kPageTokens. It is only ever dropped, never copied.
class KvCache : public MemoryManager {
 public:
  KvCache(const Model& model, int64_t pages, CopyEngine& engine);

  /// The size of a cache for this rank's part of the model.
  static int64_t bytes(const Model& model, int64_t pages);

  /// The same for a model with the usual blocks, whose part on this rank has the shape `config`.
  static int64_t bytes(const ModelConfig& config, at::ScalarType dtype, int64_t pages);

  int64_t pages() const { return pages_; }

  /// [slots, 2 * kv_heads, head_size]
  Tensor layer(int64_t index) const { return layers_[index]; }

  void copy_pages(const std::vector<int64_t>& sources, const std::vector<int64_t>& targets) const;

  void require_resident() const;

  std::set<const Region*> regions(State state) const override;

 private:
  void move_out(State state) override;
  void move_in(State state) override;

  CopyEngine& engine_;
  int64_t pages_;
  std::shared_ptr<Region> region_;
  Tensor layers_;
};

}  // namespace ebb
