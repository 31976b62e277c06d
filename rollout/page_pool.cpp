#include "rollout/page_pool.h"

#include "core/error.h"

namespace ebb::detail {

PagePool::PagePool(int64_t first, int64_t pages)
    : capacity_(pages - first), users_(pages), released_(pages) {
  for (int64_t page = pages - 1; page >= first; --page) blank_.push_back(page);
}

int64_t PagePool::take() {
  if (blank_.empty()) {
    require(!idle_.empty(), "PagePool: no page is free");
    blank_.push_back(idle_.extract(idle_.begin()).mapped());
    prefixes_.forget(blank_.back());
  }
  const int64_t page = blank_.back();
  blank_.pop_back();
  users_[page] = 1;
  return page;
}

void PagePool::share(int64_t page) {
  if (users_[page]++ == 0) idle_.erase(released_[page]);
}

void PagePool::release(int64_t page) {
  if (--users_[page] > 0) return;
  if (prefixes_.holds(page)) {
    idle_.emplace(released_[page] = ++releases_, page);
  } else {
    blank_.push_back(page);
  }
}

void PagePool::forget_prefixes() {
  for (const auto& [released, page] : idle_) blank_.push_back(page);
  idle_.clear();
  prefixes_ = {};
}

}  // namespace ebb::detail
