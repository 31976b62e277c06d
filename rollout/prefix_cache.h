#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <span>
#include <unordered_map>
#include <vector>

#include "kernels/cuda/kernels.h"

namespace ebb::detail {

/// Finds the pages of the KV cache that already hold the start of a sequence. It is a trie with a
/// full page at each node, and it compares the tokens themselves, so a match is never false.
class PrefixCache {
 public:
  using Ids = std::span<const int32_t>;

  /// The pages that hold the longest known prefix of `tokens`, in order.
  std::vector<int64_t> find(Ids tokens) const;

  /// Notes that `pages` hold `tokens`. A last page that is not full is left out.
  void remember(Ids tokens, std::span<const int64_t> pages);

  bool holds(int64_t page) const { return keys_.contains(page); }

  /// Call it before a page is written again. The pages after it can then no longer be found.
  void forget(int64_t page);

 private:
  struct Key {
    int64_t parent;
    std::array<int32_t, cuda::kPageTokens> tokens;

    auto operator<=>(const Key&) const = default;
  };
  struct Node {
    int64_t id;  // It is never used again, whereas a page is.
    int64_t page;
  };
  static constexpr int64_t kRoot = 0;

  static Key key_of(int64_t parent, Ids tokens, size_t page_index);

  std::map<Key, Node> nodes_;
  std::unordered_map<int64_t, Key> keys_;  // By page.
  int64_t last_id_ = kRoot;
};

}  // namespace ebb::detail
