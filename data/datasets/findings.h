#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace ebb::detail {

/// Counts what is wrong with a data set's records but does not stop the job, such as text that the
/// chat template leaves out. Each kind of problem becomes one warning when the data is loaded.
class Findings {
 public:
  /// Starts a record. `origin` is its file and line.
  void start_record(const std::string& origin);

  /// Notes a problem of the current record. Notes with the same `problem` and `remedy` are one
  /// kind, which counts each record once and keeps its first `example`. Either of the last two may
  /// be empty.
  void note(const std::string& problem, const std::string& example, const std::string& remedy);

  /// Adds the findings of the records that follow these.
  void append(const Findings& later);

  /// "3 of 80 records: <problem>, as in train.jsonl:7: <example>. <remedy>", for each kind.
  std::vector<std::string> warnings() const;

  /// The problem of each kind, without its count, example and remedy.
  std::vector<std::string> problems() const;

 private:
  struct Kind {
    std::string problem;
    std::string remedy;
    std::string example;
    int64_t records = 0;
    int64_t last_record = 0;
  };

  /// Returns null if the kind is new and there are too many already.
  Kind* find_or_add(const Kind& kind);

  std::string origin_;
  int64_t records_ = 0;
  std::vector<Kind> kinds_;
  bool has_more_kinds_ = false;
};

}  // namespace ebb::detail
