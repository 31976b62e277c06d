#include "rollout/scheduler.h"

#include <algorithm>
#include <numeric>
#include <utility>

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
                     std::optional<int64_t> headroom_tokens, int64_t slots)
    : max_rows_(slots > 0 ? std::min(max_rows, slots) : max_rows),
      headroom_tokens_(headroom_tokens),
      pool_(kScratchPages, pages),
      slots_(slots) {
  for (int64_t slot = slots; slot > 0; --slot) free_slots_.push_back(slot);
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
  const int64_t shareable =
      has_slots() ? request.prompt_tokens - 1 : shared_pages(request) * kPageTokens;
  const auto prefix = prompt.first(prompt.empty() ? 0 : shareable);
  waiting_.insert(
      goes_first ? std::ranges::find(waiting_, false, &Waiting::goes_first) : waiting_.end(),
      {next_request_, request, std::move(samples), prefix, goes_first});
  return next_request_++;
}

void Scheduler::remember(SequenceId id, std::span<const int32_t> tokens) {
  const auto row = std::ranges::find(running_, id, &Row::id);
  if (row != running_.end() && !has_slots()) pool_.prefixes().remember(tokens, row->pages);
}

void Scheduler::save(SequenceId id, std::vector<int32_t> tokens) {
  pause(id);
  Row& row = *std::ranges::find(paused_, id, &Row::id);
  if (has_pages(row) && !tokens.empty()) {
    for (; std::ssize(row.pages) > divide_up(std::ssize(tokens), kPageTokens);
         row.pages.pop_back()) {
      pool_.release(row.pages.back());
    }
    saved_.push_back({std::exchange(row, {id.request, id.sample}), std::move(tokens)});
  }
  remove(id);
}

Admission Scheduler::admit() {
  Admission admission;
  std::vector<Started> started;
  while (!resuming_.empty() || !waiting_.empty()) {
    const bool admitted =
        resuming_.empty() ? admit_waiting(admission, started) : admit_resuming(admission);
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

/// Whether this many pages are spare, if need be after saved sequences have given up theirs.
bool Scheduler::find_spare(int64_t pages) {
  while (pages > spare_pages()) {
    if (!evict_saved()) return false;
  }
  return true;
}

/// Fewer rows run than there are slots, so if none is free, a row that does not run has one.
int64_t Scheduler::take_slot() {
  while (free_slots_.empty()) require(evict_one(), "Scheduler: no slot can be freed");
  const int64_t slot = free_slots_.back();
  free_slots_.pop_back();
  return slot;
}

bool Scheduler::admit_resuming(Admission& admission) {
  auto& [row, pages] = resuming_.front();
  if (std::ssize(running_) == max_rows_ ||
      !find_spare(with_headroom(pages, row.most_pages) - std::ssize(row.pages))) {
    return false;
  }
  std::vector<Row>& list = row.pages.empty() ? admission.recomputed : admission.resumed;
  if (has_slots() && !has_pages(row)) admission.new_slots.push_back(row.slot = take_slot());
  grow(row, starting_pages(pages, row.most_pages));
  list.push_back(row);
  running_.push_back(std::move(row));
  resuming_.pop_front();
  return true;
}

/// Starts all of a prompt's rows together, so that the prompt is computed once, unless even an idle
/// cache has no room for them.
bool Scheduler::admit_waiting(Admission& admission, std::vector<Started>& started) {
  Waiting& next = waiting_.front();
  int64_t rows = std::min(std::ssize(next.samples), max_rows_);
  const int64_t shared = shared_pages(next.shape);
  const int64_t own = with_headroom(prompt_pages(next.shape), next.shape.pages(1)) - shared;
  while (shared + rows * own > pool_.capacity()) --rows;
  if (std::ssize(running_) + rows > max_rows_) return false;

  const auto equal_prompt = std::ranges::find_if(
      started, [&](const Started& each) { return std::ranges::equal(each.first, next.prefix); });
  size_t leader = running_.size();
  if (equal_prompt != started.end()) {
    if (!find_spare(rows * own)) return false;
    leader = equal_prompt->second;
  } else {
    std::optional<Row> first = take_cached_start(shared + rows * own);
    if (!first) return false;
    if (has_slots() && first->slot == 0) admission.new_slots.push_back(first->slot = take_slot());
    start_row(std::move(*first));
    --rows;
    if (next.shape.prompt_tokens > 1) admission.prefills.push_back(running_.back());
    // A later row of this admission may share these pages, because rows are prefilled in order.
    if (!has_slots()) pool_.prefixes().remember(next.prefix, running_.back().pages);
    if (has_slots() && !next.prefix.empty()) started.emplace_back(next.prefix, leader);
  }
  for (; rows > 0; --rows) fork_row(leader, admission);
  if (next.samples.empty()) waiting_.pop_front();
  return true;
}

/// A row with what is cached of the next prompt. It is unset if the prompt's rows, which take
/// `pages` in all, have no room.
std::optional<Row> Scheduler::take_cached_start(int64_t pages) {
  const std::span<const int32_t> prefix = waiting_.front().prefix;
  auto longest = saved_.end();
  for (auto each = saved_.begin(); each != saved_.end(); ++each) {
    const size_t size = each->tokens.size();
    if (size <= prefix.size() && (longest == saved_.end() || size > longest->tokens.size()) &&
        each->tokens.back() == prefix[size - 1] &&
        std::ranges::equal(each->tokens, prefix.first(size))) {
      longest = each;
    }
  }
  if (longest != saved_.end()) {
    Saved saved = std::move(*longest);
    saved_.erase(longest);
    saved.row.found_tokens = std::ssize(saved.tokens);
    if (find_spare(pages - std::ssize(saved.row.pages))) return std::move(saved.row);
    saved_.push_back(std::move(saved));
    return std::nullopt;
  }

  Row row{.pages = pool_.prefixes().find(prefix)};
  const int64_t in_use =
      std::ranges::count_if(row.pages, [&](int64_t page) { return pool_.users(page) > 0; });
  if (!find_spare(pages - in_use)) return std::nullopt;
  for (const int64_t page : row.pages) pool_.share(page);
  row.found_pages = std::ssize(row.pages);
  row.found_tokens = row.found_pages * kPageTokens;
  return row;
}

/// Makes `row` the next sample of the next prompt.
void Scheduler::start_row(Row row) {
  Waiting& next = waiting_.front();
  row.request = next.request;
  row.sample = next.samples.front();
  row.most_pages = next.shape.pages(1);
  next.samples.pop_front();
  grow(row, starting_pages(prompt_pages(next.shape), row.most_pages));
  running_.push_back(std::move(row));
}

/// Starts a row from the running row `leader`, which is about to prefill the same prompt.
void Scheduler::fork_row(size_t leader, Admission& admission) {
  const RequestShape shape = waiting_.front().shape;
  const int64_t shared = shared_pages(shape);
  Row row = running_[leader];
  row.pages.resize(shared);
  for (const int64_t page : row.pages) pool_.share(page);
  if (has_slots()) {
    row.slot = take_slot();
    row.found_pages = running_[leader].found_pages = shared;
    admission.forked_slots.emplace_back(running_[leader].slot, row.slot);
  }
  start_row(std::move(row));
  if ((shape.prompt_tokens - 1) % kPageTokens != 0) {
    admission.copy_sources.push_back(running_[leader].pages[shared]);
    admission.copy_targets.push_back(running_.back().pages[shared]);
  }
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
  if (has_slots()) free_pages_of(row);
  for (; has_pages(row) && pool_.users(row.pages.back()) == 1; row.pages.pop_back()) {
    pool_.release(row.pages.back());
  }
  resuming_.push_front({row, pages});
  return row;
}

bool Scheduler::evict_saved() {
  if (saved_.empty()) return false;
  free_pages_of(saved_.front().row);
  saved_.pop_front();
  return true;
}

/// Takes the pages of a saved sequence, or else of the row that has been paused longest.
bool Scheduler::evict_paused() {
  if (evict_saved()) return true;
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
  if (row.slot != 0) free_slots_.push_back(std::exchange(row.slot, 0));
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
  // A row that stopped early in a burst still has the pages that were reserved for all of it.
  for (; std::ssize(row->pages) > most_pages; row->pages.pop_back())
    pool_.release(row->pages.back());
  resuming_.push_back({std::move(*row), divide_up(tokens, kPageTokens)});
  paused_.erase(row);
}

void Scheduler::evict(SequenceId id) {
  pause(id);
  free_pages_of(*std::ranges::find(paused_, id, &Row::id));
}

void Scheduler::remove(SequenceId id) {
  evict(id);
  paused_.erase(std::ranges::find(paused_, id, &Row::id));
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
