#pragma once

#include "rollout/prefix_cache.h"

namespace ebb::detail {

/// Hands out the pages of a KV cache, and counts each page's users. A page that nobody uses keeps
/// its place in the prefix cache until it is needed, and the one that has been idle longest goes
/// first.
class PagePool {
 public:
  /// The pages below `first` are never handed out.
  PagePool(int64_t first, int64_t pages);

  int64_t capacity() const { return capacity_; }
  int64_t available() const { return std::ssize(blank_) + std::ssize(idle_); }
  int64_t users(int64_t page) const { return users_[page]; }

  /// Returns a page that its one user may write.
  int64_t take();

  /// Adds a user to a page that has others, or that the prefix cache has found.
  void share(int64_t page);

  void release(int64_t page);

  PrefixCache& prefixes() { return prefixes_; }

  /// Forgets what the pages hold.
  void forget_prefixes();

 private:
  int64_t capacity_;
  std::vector<int64_t> users_;
  std::vector<int64_t> blank_;       // Unused pages that hold nothing.
  std::map<int64_t, int64_t> idle_;  // The other unused pages, by when they were released.
  std::vector<int64_t> released_;    // Each page's key in `idle_`.
  int64_t releases_ = 0;
  PrefixCache prefixes_;
};

}  // namespace ebb::detail
