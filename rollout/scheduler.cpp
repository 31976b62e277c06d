#include "rollout/scheduler.h"

#include <algorithm>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/cuda/kernels.h"

namespace ebb {
namespace {

using cuda::kPageTokens;

int64_t shared_pages(const RequestShape& request) {
  return (request.prompt_tokens - 1) / kPageTokens;
}

}  // namespace

int64_t RequestShape::pages(int64_t rows) const {
  // The last new token is never fed back.
  const int64_t of_one_row = divide_up(prompt_tokens + max_new_tokens - 1, kPageTokens);
  return shared_pages(*this) + rows * (of_one_row - shared_pages(*this));
}

Scheduler::Scheduler(std::vector<RequestShape> requests, int64_t pages, int64_t max_rows)
    : requests_(std::move(requests)), max_rows_(max_rows), page_users_(pages) {
  require(max_rows > 0, "Scheduler: expected room for at least one row");
  for (int64_t page = pages - 1; page > kScratchPage; --page) free_pages_.push_back(page);
  for (const RequestShape& request : requests_) {
    require(request.prompt_tokens > 0 && request.samples > 0 && request.max_new_tokens > 0,
            "Scheduler: a request needs a prompt, a sample and a new token");
    require(request.pages(1) <= std::ssize(free_pages_), "the KV cache holds ",
            free_pages_.size() * kPageTokens, " tokens, but one sequence needs ",
            request.pages(1) * kPageTokens);
  }
}

Admission Scheduler::admit() {
  Admission admission;
  while (next_request_ < std::ssize(requests_)) {
    const int64_t rows = rows_to_start_together();
    if (std::ssize(running_) + rows > max_rows_ ||
        requests_[next_request_].pages(rows) > std::ssize(free_pages_)) {
      break;
    }
    start_rows(rows, admission);
  }
  return admission;
}

/// All of a prompt's rows, so that it is computed once, unless even an idle cache has no room.
int64_t Scheduler::rows_to_start_together() const {
  const RequestShape& request = requests_[next_request_];
  int64_t rows = std::min(request.samples - next_sample_, max_rows_);
  while (request.pages(rows) >= std::ssize(page_users_)) --rows;
  return rows;
}

void Scheduler::start_rows(int64_t count, Admission& admission) {
  const RequestShape& request = requests_[next_request_];
  const int64_t shared = shared_pages(request);
  const int64_t cached = request.prompt_tokens - 1;
  const size_t first = running_.size();
  for (int64_t i = 0; i < count; ++i) {
    Row row{.request = next_request_, .sample = next_sample_++};
    if (i > 0) {
      row.pages.assign(running_[first].pages.begin(), running_[first].pages.begin() + shared);
    }
    while (std::ssize(row.pages) < request.pages(1)) {
      row.pages.push_back(free_pages_.back());
      free_pages_.pop_back();
    }
    for (const int64_t page : row.pages) ++page_users_[page];
    if (i == 0 && cached > 0) admission.prefills.push_back(row);
    if (i > 0 && cached % kPageTokens != 0) {
      admission.copy_sources.push_back(running_[first].pages[shared]);
      admission.copy_targets.push_back(row.pages[shared]);
    }
    running_.push_back(std::move(row));
  }
  if (next_sample_ == request.samples) {
    ++next_request_;
    next_sample_ = 0;
  }
}

void Scheduler::retire(const std::function<bool(const Row&)>& finished) {
  std::erase_if(running_, [&](const Row& row) {
    if (!finished(row)) return false;
    for (const int64_t page : row.pages) {
      if (--page_users_[page] == 0) free_pages_.push_back(page);
    }
    return true;
  });
}

}  // namespace ebb
