#pragma once

#include <condition_variable>
#include <mutex>
#include <stop_token>

#include "core/arithmetic.h"
#include "rewards/reward.h"

namespace ebb::detail {

/// A reward that a server or another process computes. This class divides the samples into
/// requests, shares those among worker threads, and finds the samples that make a request fail.
/// The scores do not depend on the order in which the answers arrive. Calls that overlap share the
/// workers.
class ExternalReward : public Reward {
 public:
  RewardScores score(const std::vector<RewardQuery>& queries) final;
  RewardScores score_what_it_can(const std::vector<RewardQuery>& queries) final;
  void cancel() final { cancellation_.request_stop(); }
  Unit unit() const override { return Unit::kSample; }
  int64_t concurrency() const final { return workers_; }

 protected:
  struct Request {
    const std::vector<RewardQuery>& queries;  ///< All that are being scored.
    Range samples;                            ///< Those to score in this request.
    size_t worker = 0;                        ///< A worker makes one request at a time.
    bool is_half = false;                     ///< Whether it is a half of a request that failed.
  };

  struct Answer {
    double reward = 0;
    std::vector<RewardExtra> extras;
    std::optional<std::string> failure;  ///< Why this sample alone has no reward.
  };

  ExternalReward(std::string name, int64_t workers);

  /// Runs before the first request of a round.
  virtual void begin_round() {}

  /// Returns the samples of each request for a list of queries.
  virtual std::vector<Range> divide(const std::vector<RewardQuery>& queries) = 0;

  /// Returns an answer for each sample, or throws an Error. Several threads call it at once.
  virtual std::vector<Answer> ask(const Request& request) = 0;

  /// The start of a message about a request. By default it names the reward and the samples.
  virtual std::string describe(const Request& request) const;

  /// Divides `count` samples into ranges of at most `size`. A size of 0 is no limit.
  static std::vector<Range> ranges_of(int64_t size, int64_t count);

  const std::string& name() const { return name_; }
  std::stop_token cancellation() const { return cancellation_.get_token(); }

 private:
  struct Outcome;

  RewardScores score_all(const std::vector<RewardQuery>& queries, bool tolerates_failures);
  size_t take_worker();
  void release_worker(size_t worker);
  Outcome attempt(const Request& request, std::vector<Answer>& answers);
  void isolate_failures(const Request& request, const Outcome& outcome,
                        std::vector<Answer>& answers);

  std::string name_;
  int64_t workers_;
  std::mutex mutex_;
  std::condition_variable released_;
  std::vector<size_t> free_workers_;
  std::shared_ptr<const ScoringRound> round_;
  std::stop_source cancellation_;
};

}  // namespace ebb::detail
