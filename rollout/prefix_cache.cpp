#include "rollout/prefix_cache.h"

#include <algorithm>

namespace ebb::detail {

using cuda::kPageTokens;

PrefixCache::Key PrefixCache::key_of(int64_t parent, Ids tokens, size_t page_index) {
  Key key{parent, {}};
  std::ranges::copy(tokens.subspan(page_index * kPageTokens, kPageTokens), key.tokens.begin());
  return key;
}

std::vector<int64_t> PrefixCache::find(Ids tokens) const {
  std::vector<int64_t> pages;
  for (int64_t parent = kRoot; pages.size() < tokens.size() / kPageTokens;) {
    const auto found = nodes_.find(key_of(parent, tokens, pages.size()));
    if (found == nodes_.end()) break;
    pages.push_back(found->second.page);
    parent = found->second.id;
  }
  return pages;
}

void PrefixCache::remember(Ids tokens, std::span<const int64_t> pages) {
  int64_t parent = kRoot;
  for (size_t i = 0; i < std::min(tokens.size() / kPageTokens, pages.size()); ++i) {
    const Key key = key_of(parent, tokens, i);
    auto node = nodes_.find(key);
    if (node == nodes_.end()) {
      forget(pages[i]);  // It may still hang from a parent that has been forgotten.
      node = nodes_.emplace(key, Node{++last_id_, pages[i]}).first;
      keys_.emplace(pages[i], key);
    }
    parent = node->second.id;
  }
}

void PrefixCache::forget(int64_t page) {
  if (const auto known = keys_.extract(page)) nodes_.erase(known.mapped());
}

}  // namespace ebb::detail
