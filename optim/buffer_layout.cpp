#include "optim/buffer_layout.h"

namespace ebb {

std::vector<BucketPlan> cut_into_buckets(const std::vector<Parameter*>& parameters,
                                         BucketRule rule) {
  std::vector<BucketPlan> buckets;
  int64_t end = 0;
  for (Parameter* parameter : parameters) {
    if (buckets.empty() || (rule.elements > 0 && end >= rule.elements)) {
      buckets.emplace_back();
      end = 0;
    }
    const int64_t begin = round_up(end, rule.start_multiple);
    end = begin + parameter->weight.numel();
    buckets.back().slots.push_back({parameter, {begin, end}});
    buckets.back().capacity = round_up(end, rule.end_multiple);
  }
  return buckets;
}

}  // namespace ebb
