#include "rollout/scheduler.h"

#include <algorithm>
#include <numeric>

#include "core/arithmetic.h"
#include "core/error.h"
#include "kernels/cuda/kernels.h"

namespace ebb {
namespace {

using cuda::kPageTokens;

int64_t shared_pages(const RequestShape& request) {
  return (request.prompt_tokens - 1) / kPageTokens;
}

int64_t prompt_pages(const RequestShape& request) { return shared_pages(request) + 1; }

bool has_pages(const Row& row) { return !row.pages.empty(); }

}  // namespace

int64_t RequestShape::pages(int64_t rows) const {
  // The last new token is never fed back.
  const int64_t of_one_row = divide_up(prompt_tokens + max_new_tokens - 1, kPageTokens);
  return shared_pages(*this) + rows * (of_one_row - shared_pages(*this));
}

Scheduler::Scheduler(const std::vector<RequestShape>& requests, int64_t pages, int64_t max_rows,
                     std::optional<int64_t> headroom_tokens)
    : max_rows_(max_rows), headroom_tokens_(headroom_tokens), pool_(kScratchPages, pages) {
  require(max_rows > 0, "Scheduler: expected room for at least one row");
  for (const RequestShape& request : requests) add(request);
}

void Scheduler::require_room(int64_t pages) const {
  require(pages <= pool_.capacity(), "the KV cache holds ", pool_.capacity() * kPageTokens,
          " tokens, but one sequence needs ", pages * kPageTokens);
}

int64_t Scheduler::add(const RequestShape& request) { return add(request, {}, false); }

int64_t Scheduler::add(const RequestShape& request, std::span<const int32_t> prompt,
                       bool goes_first) {
  require(request.prompt_tokens > 0 && request.samples > 0 && request.max_new_tokens > 0,
          "Scheduler: a request needs a prompt, a sample and a new token");
  require_room(request.pages(1));
  std::deque<int64_t> samples(request.samples);
  std::iota(samples.begin(), samples.end(), 0);
  const auto prefix = prompt.first(prompt.empty() ? 0 : shared_pages(request) * kPageTokens);
  waiting_.insert(
      goes_first ? std::ranges::find(waiting_, false, &Waiting::goes_first) : waiting_.end(),
      {next_request_, request, std::move(samples), prefix, goes_first});
  return next_request_++;
}

void Scheduler::remember(SequenceId id, std::span<const int32_t> tokens) {
  const auto row = std::ranges::find(running_, id, &Row::id);
  if (row != running_.end()) pool_.prefixes().remember(tokens, row->pages);
}

Admission Scheduler::admit() {
  Admission admission;
  while (!resuming_.empty() || !waiting_.empty()) {
    const bool admitted = resuming_.empty() ? admit_waiting(admission) : admit_resuming(admission);
    // Running rows will free pages when they end. Without any, only an eviction can.
    if (!admitted && (!running_.empty() || !evict_one())) break;
  }
  return admission;
}

int64_t Scheduler::starting_pages(int64_t pages, int64_t most_pages) const {
  return headroom_tokens_ ? pages : most_pages;
}

int64_t Scheduler::with_headroom(int64_t pages, int64_t most_pages) const {
  if (!headroom_tokens_) return most_pages;
  return std::min(pages + divide_up(*headroom_tokens_, kPageTokens), most_pages);
}

/// The free pages beyond the running rows' headroom.
int64_t Scheduler::spare_pages() const {
  int64_t spare = pool_.available();
  for (const Row& row : running_) {
    const int64_t held = std::ssize(row.pages);
    spare -= std::max<int64_t>(with_headroom(held, row.most_pages) - held, 0);
  }
  return spare;
}

bool Scheduler::admit_resuming(Admission& admission) {
  auto& [row, pages] = resuming_.front();
  if (std::ssize(running_) == max_rows_ ||
      with_headroom(pages, row.most_pages) - std::ssize(row.pages) > spare_pages()) {
    return false;
  }
  std::vector<Row>& list = row.pages.empty() ? admission.recomputed : admission.resumed;
  grow(row, starting_pages(pages, row.most_pages));
  list.push_back(row);
  running_.push_back(std::move(row));
  resuming_.pop_front();
  return true;
}

/// Starts all of a prompt's rows together, so that the prompt is computed once, unless even an idle
/// cache has no room for them.
bool Scheduler::admit_waiting(Admission& admission) {
  const Waiting& next = waiting_.front();
  int64_t rows = std::min(std::ssize(next.samples), max_rows_);
  const int64_t shared = shared_pages(next.shape);
  const int64_t own = with_headroom(prompt_pages(next.shape), next.shape.pages(1)) - shared;
  while (shared + rows * own > pool_.capacity()) --rows;
  if (std::ssize(running_) + rows > max_rows_) return false;
  const std::vector<int64_t> found = pool_.prefixes().find(next.prefix);
  const int64_t in_use =
      std::ranges::count_if(found, [&](int64_t page) { return pool_.users(page) > 0; });
  if (shared - in_use + rows * own > spare_pages()) return false;
  start_rows(rows, found, admission);
  return true;
}

void Scheduler::start_rows(int64_t count, const std::vector<int64_t>& found, Admission& admission) {
  Waiting& next = waiting_.front();
  const int64_t shared = shared_pages(next.shape);
  const int64_t cached = next.shape.prompt_tokens - 1;
  const size_t first = running_.size();
  for (int64_t i = 0; i < count; ++i) {
    Row row{next.request, next.samples.front(), found, next.shape.pages(1), std::ssize(found)};
    next.samples.pop_front();
    if (i > 0) {
      row.pages.assign(running_[first].pages.begin(), running_[first].pages.begin() + shared);
    }
    for (const int64_t page : row.pages) pool_.share(page);
    grow(row, starting_pages(prompt_pages(next.shape), row.most_pages));
    if (i == 0 && cached > 0) admission.prefills.push_back(row);
    if (i > 0 && cached % kPageTokens != 0) {
      admission.copy_sources.push_back(running_[first].pages[shared]);
      admission.copy_targets.push_back(row.pages[shared]);
    }
    running_.push_back(std::move(row));
  }
  // A later row of this admission may share these pages, because rows are prefilled in order.
  pool_.prefixes().remember(next.prefix, running_[first].pages);
  if (next.samples.empty()) waiting_.pop_front();
}

std::vector<Row> Scheduler::reserve(const std::function<int64_t(const Row&)>& tokens_of) {
  std::vector<Row> preempted;
  for (size_t i = 0; i < running_.size(); ++i) {
    const int64_t pages = divide_up(tokens_of(running_[i]), kPageTokens);
    while (pages - std::ssize(running_[i].pages) > pool_.available()) {
      if (evict_paused()) continue;
      if (running_.size() == 1) {  // The first row always goes on, so the rollout ends.
        require(evict_one(), "Scheduler: a row needs more pages than there are");
        continue;
      }
      preempted.push_back(preempt_last());
      if (i == running_.size()) return preempted;
    }
    grow(running_[i], pages);
  }
  return preempted;
}

Row Scheduler::preempt_last() {
  Row row = std::move(running_.back());
  running_.pop_back();
  const int64_t pages = std::ssize(row.pages);
  for (; has_pages(row) && pool_.users(row.pages.back()) == 1; row.pages.pop_back()) {
    pool_.release(row.pages.back());
  }
  resuming_.push_front({row, pages});
  return row;
}

/// Takes the pages of the row that has been paused longest.
bool Scheduler::evict_paused() {
  const auto paused = std::ranges::find_if(paused_, has_pages);
  if (paused != paused_.end()) free_pages_of(*paused);
  return paused != paused_.end();
}

/// Frees the KV cache pages of a paused row, or else of the last queued row that has some.
bool Scheduler::evict_one() {
  if (evict_paused()) return true;
  const auto queued =
      std::ranges::find_if(resuming_.rbegin(), resuming_.rend(), has_pages, &Resuming::row);
  if (queued == resuming_.rend()) return false;
  free_pages_of(queued->row);
  return true;
}

void Scheduler::grow(Row& row, int64_t pages) {
  while (std::ssize(row.pages) < pages) row.pages.push_back(pool_.take());
}

/// The last page goes first, so the prefix cache loses a sequence from its end.
void Scheduler::free_pages_of(Row& row) {
  for (; has_pages(row); row.pages.pop_back()) pool_.release(row.pages.back());
}

void Scheduler::retire(const std::function<bool(const Row&)>& finished) {
  for (Row& row : running_) {
    if (finished(row)) free_pages_of(row);
  }
  std::erase_if(running_, [](const Row& row) { return row.pages.empty(); });
}

void Scheduler::pause(SequenceId id) {
  if (std::ranges::count(paused_, id, &Row::id) > 0) return;
  Row& paused = paused_.emplace_back(Row{id.request, id.sample});
  if (const auto row = std::ranges::find(running_, id, &Row::id); row != running_.end()) {
    paused = std::move(*row);
    running_.erase(row);
    return;
  }
  const auto queued =
      std::ranges::find(resuming_, id, [](const Resuming& each) { return each.row.id(); });
  if (queued != resuming_.end()) {
    paused = std::move(queued->row);
    resuming_.erase(queued);
    return;
  }
  const auto waiting = std::ranges::find(waiting_, id.request, &Waiting::request);
  if (waiting == waiting_.end()) return;
  std::erase(waiting->samples, id.sample);
  if (waiting->samples.empty()) waiting_.erase(waiting);
}

void Scheduler::resume(SequenceId id, int64_t tokens, int64_t most_tokens) {
  const int64_t most_pages = divide_up(most_tokens, kPageTokens);
  require_room(most_pages);
  const auto row = std::ranges::find(paused_, id, &Row::id);
  require(row != paused_.end(), "Scheduler: only a paused sequence can resume");
  row->most_pages = most_pages;
  resuming_.push_back({std::move(*row), divide_up(tokens, kPageTokens)});
  paused_.erase(row);
}

void Scheduler::remove(SequenceId id) {
  pause(id);
  const auto row = std::ranges::find(paused_, id, &Row::id);
  free_pages_of(*row);
  paused_.erase(row);
}

void Scheduler::drop_pages() {
  for (; !running_.empty(); running_.pop_back()) {
    resuming_.push_front({running_.back(), std::ssize(running_.back().pages)});
  }
  while (evict_one()) {
  }
  pool_.forget_prefixes();
}

}  // namespace ebb
