#include "rollout/kv_cache.h"

#include "core/error.h"
#include "core/pieces.h"
#include "kernels/paged_attention.h"

namespace ebb {

KvCache::KvCache(const Model& model, const detail::CacheSize& size, CopyEngine& engine)
    : engine_(engine),
      pages_(size.pages),
      layout_(model, size),
      region_(Region::reserve(model.device(), layout_.bytes())) {
  region_->map();
  int64_t offset = 0;
  for (const detail::CacheLayout::Stack& stack : layout_.stacks()) {
    const Tensor all = region_->view(offset, stack.shape, stack.dtype);
    (stack.in_slots ? in_slots_ : in_pages_).push_back(all);
    for (int64_t i = 0; i < all.size(0); ++i) layers_[stack.layers[i]].push_back(all[i]);
    offset += stack.bytes();
  }
}

int64_t KvCache::bytes(const ModelConfig& config, at::ScalarType dtype, int64_t pages) {
  return config.layers * pages * kPageTokens * 2 * config.kv_heads * config.head_size *
         dtype_bytes(dtype);
}

int64_t KvCache::bytes(const Model& model, int64_t pages) {
  return detail::CacheLayout(model, {.pages = pages}).bytes();
}

void KvCache::copy_pages(const std::vector<int64_t>& sources,
                         const std::vector<int64_t>& targets) const {
  if (sources.empty()) return;
  for (const Tensor& stack : in_pages_) {
    const Tensor from = upload(sources, stack.device());
    const Tensor to = upload(targets, stack.device());
    const int64_t page_bytes = stack.numel() / stack.size(1) * stack.element_size();
    detail::for_pieces(from.size(0), page_bytes, [&](Range own) {
      stack.index_copy_(1, part_of(to, own), stack.index_select(1, part_of(from, own)));
    });
  }
}

void KvCache::copy_slot(int64_t source, int64_t target) const {
  for (const Tensor& stack : in_slots_) stack.select(1, target).copy_(stack.select(1, source));
}

void KvCache::clear_slot(int64_t slot) const {
  for (const Tensor& stack : in_slots_) stack.select(1, slot).zero_();
}

void KvCache::require_resident() const {
  ebb::require_resident(region_->flat(), "generate", "the KV cache");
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
