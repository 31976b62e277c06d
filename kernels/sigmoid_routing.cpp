#include "kernels/sigmoid_routing.h"

#include <limits>

namespace ebb::detail {

Tensor choose_experts_in_groups(const Tensor& scores, int64_t per_token, int64_t groups,
                                int64_t groups_per_token) {
  if (groups_per_token == groups) return std::get<1>(scores.topk(per_token, 1));
  const Tensor grouped = scores.unflatten(1, {groups, -1});
  const Tensor group_scores = std::get<0>(grouped.topk(2, 2)).sum(2);
  const Tensor best = std::get<1>(group_scores.topk(groups_per_token, 1));
  const Tensor left_out = at::ones_like(group_scores, at::kBool).scatter_(1, best, false);
  const Tensor allowed =
      grouped.masked_fill(left_out.unsqueeze(2), -std::numeric_limits<float>::infinity());
  return std::get<1>(allowed.flatten(1).topk(per_token, 1));
}

}  // namespace ebb::detail
