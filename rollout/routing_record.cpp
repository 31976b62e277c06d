#include "rollout/routing_record.h"

#include "kernels/paged_attention.h"

namespace ebb::detail {

void RoutingRecord::write(int64_t layer, const Tensor& places, const Tensor& chosen) const {
  in_pages_.select(1, layer).index_copy_(0, places, chosen.to(at::kShort));
}

std::vector<int16_t> RoutingRecord::read(std::span<const int64_t> pages, int64_t tokens) const {
  const Tensor own = upload(std::vector(pages.begin(), pages.end()), in_pages_.device());
  const Tensor of_pages = in_pages_.unflatten(0, {-1, kPageTokens}).index_select(0, own);
  return to_vector<int16_t>(of_pages.flatten(0, 1).narrow(0, 0, tokens).flatten());
}

}  // namespace ebb::detail
