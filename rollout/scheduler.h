#pragma once

#include <compare>
#include <cstdint>
#include <deque>
#include <functional>
#include <optional>
#include <vector>

#include "rollout/page_pool.h"

namespace ebb {

/// The size of a request: one prompt and its samples.
struct RequestShape {
  int64_t prompt_tokens = 0;
  int64_t samples = 1;
  int64_t max_new_tokens = 0;

  /// The pages that `rows` of its samples take. They share the prompt's full pages.
  int64_t pages(int64_t rows) const;
};

/// One sample of one request.
struct SequenceId {
  int64_t request = 0;
  int64_t sample = 0;

  auto operator<=>(const SequenceId&) const = default;
};

/// A sequence that has started, with its pages of the KV cache.
struct Row {
  int64_t request = 0;
  int64_t sample = 0;
  std::vector<int64_t> pages;
  int64_t most_pages = 0;  ///< Enough for the longest that its current turn may become.
  int64_t found_pages =
      0;             ///< How many leading pages it shared with other requests when it started.
  int64_t slot = 0;  ///< If the cache has slots, a row has one for as long as it has pages.
  int64_t found_tokens = 0;  ///< How many of its tokens were cached already when it started.

  SequenceId id() const { return {request, sample}; }
};

/// What must be cached before newly admitted rows can decode: all of each sequence but its last
/// token, which is the first input of decoding.
struct Admission {
  std::vector<Row> prefills;  ///< The first row of each new prompt.
  /// After the prefill, these partly filled pages of prompts are copied for the prompts' other
  /// rows.
  std::vector<int64_t> copy_sources;
  std::vector<int64_t> copy_targets;
  std::vector<Row> resumed;     ///< Rows that go on. The pages that they kept hold what they held.
  std::vector<Row> recomputed;  ///< Rows that go on after all their pages were taken away.
  std::vector<int64_t> new_slots;  ///< These are to be cleared before the prefill.
  /// After it, the first slot of each pair is copied to the second, for another row of its prompt.
  std::vector<std::pair<int64_t, int64_t>> forked_slots;
};

/// Decides which sequences decode together, and in which pages. It holds no tensors.
///
/// Rows wait in order, resumed rows before new ones. A paused row keeps its pages, unless a running
/// row needs them, or nothing could run without them.
///
/// If the cache has slots, each row also has a state, which is that after all its cached tokens.
/// Such a row cannot go on from a part of its pages, so it keeps or loses them all.
class Scheduler {
 public:
  /// This page is never handed out. Rows that only pad a batch write to it.
  static constexpr int64_t kScratchPage = 0;
  static constexpr int64_t kScratchPages = 1;

  /// Starts with `requests` added. Without `headroom_tokens`, a row gets all the pages for its turn
  /// when it starts. With it, rows get pages from `reserve` as they grow, and a row starts if all
  /// rows could then grow by that many tokens.
  Scheduler(const std::vector<RequestShape>& requests, int64_t pages, int64_t max_rows,
            std::optional<int64_t> headroom_tokens = std::nullopt, int64_t slots = 0);

  /// Queues a request, and returns its number. Throws if one row needs more pages than there are.
  int64_t add(const RequestShape& request);

  /// The same, but the request shares the pages that hold the start of `prompt`, and offers its own
  /// to later ones. `prompt` must stay valid while the request waits. With `goes_first` it waits
  /// before the requests that lack this. With slots it shares only the whole of a saved sequence,
  /// or of an equal prompt that starts together with it.
  int64_t add(const RequestShape& request, std::span<const int32_t> prompt, bool goes_first);

  /// Offers the pages of a running sequence, which hold `tokens`, to later requests. They can be
  /// found also after the sequence is removed, for as long as there is room.
  void remember(SequenceId id, std::span<const int32_t> tokens);

  /// The counterpart of `remember` for a cache with slots. It removes a sequence that has cached
  /// `tokens`. The first request that begins with them takes over its pages and its state.
  void save(SequenceId id, std::vector<int32_t> tokens);

  /// Starts as many waiting rows as fit.
  Admission admit();

  /// Gives each running row pages for `tokens_of(row)` tokens. If they run out, the rows that
  /// started last are preempted: they are queued again, and keep only the pages that they share
  /// with others. Returns those rows.
  std::vector<Row> reserve(const std::function<int64_t(const Row&)>& tokens_of);

  /// Ends the running rows for which `finished` holds, and frees their pages.
  void retire(const std::function<bool(const Row&)>& finished);

  /// Takes a sequence out of the batch or the queue. It keeps any pages that it has.
  void pause(SequenceId id);

  /// Pauses a sequence, and frees its pages.
  void evict(SequenceId id);

  /// Queues a paused sequence, which has `tokens` to cache now and may come to have `most_tokens`.
  void resume(SequenceId id, int64_t tokens, int64_t most_tokens);

  /// Forgets a sequence, in whatever state it is, and frees its pages.
  void remove(SequenceId id);

  /// Takes the pages from every row, and forgets all prefixes. Running rows are queued again.
  void drop_pages();

  const std::vector<Row>& running() const { return running_; }

  /// Whether no sequence runs or waits. Some may be paused.
  bool done() const { return running_.empty() && resuming_.empty() && waiting_.empty(); }

 private:
  struct Waiting {
    int64_t request;
    RequestShape shape;
    std::deque<int64_t> samples;
    std::span<const int32_t> prefix;  // The tokens that it may share, if it caches prefixes.
    bool goes_first;
  };
  struct Resuming {
    Row row;
    int64_t pages;  // What its tokens so far take.
  };

  struct Saved {
    Row row;
    std::vector<int32_t> tokens;
  };
  /// A prompt of the current admission, and the index of its first row among the running ones.
  using Started = std::pair<std::span<const int32_t>, size_t>;

  bool has_slots() const { return slots_ > 0; }
  void require_room(int64_t pages) const;
  bool admit_resuming(Admission& admission);
  bool admit_waiting(Admission& admission, std::vector<Started>& started);
  std::optional<Row> take_cached_start(int64_t pages);
  void start_row(Row row);
  void fork_row(size_t leader, Admission& admission);
  bool find_spare(int64_t pages);
  int64_t take_slot();
  bool evict_saved();
  int64_t starting_pages(int64_t pages, int64_t most_pages) const;
  int64_t with_headroom(int64_t pages, int64_t most_pages) const;
  int64_t spare_pages() const;
  Row preempt_last();
  bool evict_paused();
  bool evict_one();
  void grow(Row& row, int64_t pages);
  void free_pages_of(Row& row);

  int64_t max_rows_;
  std::optional<int64_t> headroom_tokens_;
  detail::PagePool pool_;
  int64_t slots_;
  std::vector<int64_t> free_slots_;
  std::deque<Saved> saved_;  // The oldest comes first.
  std::vector<Row> running_;
  std::vector<Row> paused_;
  std::deque<Resuming> resuming_;
  std::deque<Waiting> waiting_;
  int64_t next_request_ = 0;
};

}  // namespace ebb
