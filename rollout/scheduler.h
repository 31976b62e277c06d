#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace ebb {

/// The size of a request: one prompt and its samples.
struct RequestShape {
  int64_t prompt_tokens = 0;
  int64_t samples = 1;
  int64_t max_new_tokens = 0;

  /// The pages that `rows` of its samples take. They share the prompt's full pages.
  int64_t pages(int64_t rows) const;
};

/// A sample that is being decoded.
struct Row {
  int64_t request = 0;
  int64_t sample = 0;
  std::vector<int64_t> pages;  ///< For all that it may come to cache.
};

/// What must be cached before newly admitted rows can decode: all of each prompt but its last
/// token, which is the first that the rows are fed.
struct Admission {
  std::vector<Row> prefills;  ///< The first row of each prompt.
  /// Then these pages, which prompts fill only in part, are copied for the other rows.
  std::vector<int64_t> copy_sources;
  std::vector<int64_t> copy_targets;
};

/// Decides which samples decode together, and in which pages. It holds no tensors.
///
/// A row gets all its pages when it starts, so none is ever evicted. Rows wait, in order, until
/// others have finished and given back their places and pages.
class Scheduler {
 public:
  /// Never handed out: rows that only pad a batch write here.
  static constexpr int64_t kScratchPage = 0;
  static constexpr int64_t kScratchPages = 1;

  /// Throws if one row of some request needs more pages than there are.
  Scheduler(std::vector<RequestShape> requests, int64_t pages, int64_t max_rows);

  /// Starts as many waiting rows as fit.
  Admission admit();

  /// Ends the running rows for which `finished` holds.
  void retire(const std::function<bool(const Row&)>& finished);

  const std::vector<Row>& running() const { return running_; }
  bool done() const { return running_.empty() && next_request_ == std::ssize(requests_); }

 private:
  int64_t rows_to_start_together() const;
  void start_rows(int64_t count, Admission& admission);

  std::vector<RequestShape> requests_;
  int64_t max_rows_;
  std::vector<int64_t> page_users_;
  std::vector<int64_t> free_pages_;
  std::vector<Row> running_;
  int64_t next_request_ = 0;
  int64_t next_sample_ = 0;
};

}  // namespace ebb
