#include "rollout/cache_layout.h"

#include "core/error.h"
#include "kernels/cuda/fp8.h"
#include "kernels/paged_attention.h"

namespace ebb::detail {
namespace {

constexpr int64_t kStackAlignment = 256;

/// A ring is whole from a sequence's start, and is not shared with its group. So it is used only
/// where it is at most half as long as a sequence may become.
int64_t ring_pages_for(const Model& model, const CacheSize& size) {
  int64_t window = 0;
  for (const auto& [index, layer] : model.part().caches) window = std::max(window, layer.window);
  const int64_t pages = divide_up(window - 1, kPageTokens) + 1;
  return window > 0 && size.sequences > 0 && 2 * pages * kPageTokens <= size.longest_sequence
             ? pages
             : 0;
}

}  // namespace

int64_t CacheLayout::Stack::bytes() const {
  return round_up(c10::multiply_integers(shape) * dtype_bytes(dtype), kStackAlignment);
}

CacheLayout::CacheLayout(const Model& model, const CacheSize& size)
    : ring_pages_(ring_pages_for(model, size)) {
  for (const auto& [index, layer] : model.part().caches) {
    const bool in_slots = layer.is_recurrent() || has_ring(layer.window);
    if (in_slots) slots_ = size.sequences;
    const auto counted = [&](std::vector<int64_t> shape) {
      shape.insert(shape.begin(), in_slots ? slots_ + 1 : size.pages);
      return shape;
    };
    if (layer.is_recurrent()) {
      require(slots_ > 0, "KvCache: layer ", index,
              " is recurrent, so the cache needs the number of sequences that it is to hold");
      add(index, counted(layer.state_shape), at::kFloat, in_slots);
      add(index, counted(layer.history_shape), model.dtype(), in_slots);
    } else {
      const int64_t tokens = (in_slots ? ring_pages_ : 1) * kPageTokens;
      const int64_t fp8_bytes =
          cuda::detail::fp8_cache_token_bytes(layer.kv_heads, layer.head_size);
      model.config().numerics.fp8_cache
          ? add(index, counted({tokens, fp8_bytes}), at::kByte, in_slots)
          : add(index, counted({tokens, 2 * layer.kv_heads, layer.head_size}), model.dtype(),
                in_slots);
    }
  }
  if (!size.records_routing) return;
  const ModelConfig& config = model.config();
  add(kRoutingRecord, {size.pages, kPageTokens, config.layers, config.experts.value().per_token},
      at::kShort, /*in_slots=*/false);
}

void CacheLayout::add(int64_t layer, std::vector<int64_t> shape, at::ScalarType dtype,
                      bool in_slots) {
  auto stack = std::ranges::find_if(stacks_, [&](const Stack& each) {
    return each.dtype == dtype && each.in_slots == in_slots &&
           at::IntArrayRef(each.shape).slice(1) == at::IntArrayRef(shape);
  });
  if (stack == stacks_.end()) {
    shape.insert(shape.begin(), 0);
    stack = stacks_.insert(stack, {{}, std::move(shape), dtype, in_slots});
  }
  stack->layers.push_back(layer);
  ++stack->shape[0];
}

int64_t CacheLayout::bytes() const {
  int64_t bytes = 0;
  for (const Stack& stack : stacks_) bytes += stack.bytes();
  return bytes;
}

}  // namespace ebb::detail
