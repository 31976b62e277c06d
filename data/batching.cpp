#include "data/batching.h"

#include <algorithm>
#include <numeric>

namespace ebb {
namespace {

std::vector<Indices> cut_greedily(const Indices& items, const std::vector<int64_t>& lengths,
                                  int64_t max_tokens, const std::vector<int64_t>& shared) {
  std::vector<Indices> batches;
  int64_t tokens = 0;
  for (const int64_t item : items) {
    const bool follows = !shared.empty() && !batches.empty() && batches.back().back() == item - 1;
    tokens += lengths[item] - (follows ? shared[item] : 0);
    if (batches.empty() || tokens > max_tokens) {
      batches.emplace_back();
      tokens = lengths[item];
    }
    batches.back().push_back(item);
  }
  return batches;
}

}  // namespace

Indices all_indices(int64_t count) {
  Indices indices(count);
  std::iota(indices.begin(), indices.end(), 0);
  return indices;
}

std::vector<Indices> cut_by_tokens(const Indices& items, const std::vector<int64_t>& lengths,
                                   int64_t max_tokens, const std::vector<int64_t>& shared) {
  // The lowest limit that needs no more batches gives the most even ones.
  const size_t count = cut_greedily(items, lengths, max_tokens, shared).size();
  int64_t too_low = 0;
  while (too_low + 1 < max_tokens) {
    const int64_t limit = std::midpoint(too_low, max_tokens);
    (cut_greedily(items, lengths, limit, shared).size() > count ? too_low : max_tokens) = limit;
  }
  return cut_greedily(items, lengths, max_tokens, shared);
}

std::vector<Indices> balance_by_tokens(const Indices& items, const std::vector<int64_t>& lengths,
                                       int parts) {
  Indices longest_first = items;
  std::ranges::stable_sort(longest_first, {}, [&](int64_t item) { return -lengths[item]; });
  std::vector<Indices> assigned(parts);
  std::vector<int64_t> tokens(parts);
  for (const int64_t item : longest_first) {
    const auto lightest = std::ranges::min_element(tokens);
    assigned[lightest - tokens.begin()].push_back(item);
    *lightest += lengths[item];
  }
  for (Indices& part : assigned) std::ranges::sort(part);
  return assigned;
}

}  // namespace ebb
