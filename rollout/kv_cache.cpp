#include "rollout/kv_cache.h"

#include "core/error.h"
#include "kernels/paged_attention.h"

namespace ebb {
namespace {

/// The layers share one tensor, so that one kernel copies a page for them all.
std::vector<int64_t> cache_shape(const Model& model, int64_t pages) {
  const std::map<int64_t, LayerCache>& layers = model.part().caches;
  const LayerCache first = layers.empty() ? LayerCache() : layers.begin()->second;
  for (const auto& [index, layer] : layers) {
    require(layer == first, "KvCache: layer ", index, " needs another shape than the first");
  }
  return {model.part().own_layers().size(), pages * kPageTokens, 2 * first.kv_heads,
          first.head_size};
}

}  // namespace

KvCache::KvCache(const Model& model, int64_t pages, CopyEngine& engine)
    : engine_(engine),
      pages_(pages),
      region_(Region::reserve(model.device(), bytes(model, pages))),
      layers_(region_->view(0, cache_shape(model, pages), model.dtype())) {
  region_->map();
}

int64_t KvCache::bytes(const ModelConfig& config, at::ScalarType dtype, int64_t pages) {
  return config.layers * pages * kPageTokens * 2 * config.kv_heads * config.head_size *
         dtype_bytes(dtype);
}

int64_t KvCache::bytes(const Model& model, int64_t pages) {
  return c10::multiply_integers(cache_shape(model, pages)) * dtype_bytes(model.dtype());
}

void KvCache::copy_pages(const std::vector<int64_t>& sources,
                         const std::vector<int64_t>& targets) const {
  if (sources.empty()) return;
  const Tensor paged = layers_.unflatten(1, {pages_, kPageTokens});
  paged.index_copy_(1, upload(targets, paged.device()),
                    paged.index_select(1, upload(sources, paged.device())));
}

void KvCache::require_resident() const {
  ebb::require_resident(layers_, "generate", "the KV cache");
}

std::set<const Region*> KvCache::regions(State state) const {
  if (state != State::kKvCache) return {};
  return {region_.get()};
}

void KvCache::move_out(State state) {
  if (state == State::kKvCache) engine_.release(region_, engine_.compute().record());
}

void KvCache::move_in(State state) {
  if (state == State::kKvCache) region_->map();
}

}  // namespace ebb
