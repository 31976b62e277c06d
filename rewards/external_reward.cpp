#include "rewards/external_reward.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "rewards/replies.h"

namespace ebb::detail {

/// How a whole request ended.
struct ExternalReward::Outcome {
  std::optional<std::string> failure;
  bool timed_out = false;
};

ExternalReward::ExternalReward(std::string name, int64_t workers)
    : name_(std::move(name)), workers_(workers) {
  require_input(workers > 0, "workers must be 1 or more");
  while (workers > 0) free_workers_.push_back(--workers);
}

size_t ExternalReward::take_worker() {
  std::unique_lock lock(mutex_);
  released_.wait(lock, [&] { return !free_workers_.empty(); });
  const size_t worker = free_workers_.back();
  free_workers_.pop_back();
  return worker;
}

void ExternalReward::release_worker(size_t worker) {
  const std::scoped_lock lock(mutex_);
  free_workers_.push_back(worker);
  released_.notify_one();
}

RewardScores ExternalReward::score(const std::vector<RewardQuery>& queries) {
  return score_all(queries, /*tolerates_failures=*/false);
}

RewardScores ExternalReward::score_what_it_can(const std::vector<RewardQuery>& queries) {
  return score_all(queries, /*tolerates_failures=*/true);
}

std::string ExternalReward::describe(const Request& request) const {
  const Range samples = request.samples;
  if (samples.size() == 1) {
    return concat(name_, ": ", rewards::describe_sample(request.queries, samples.begin), ": ");
  }
  const int64_t first = sample_number(request.queries, samples.begin);
  const int64_t last = sample_number(request.queries, samples.end - 1);
  const std::string which = last - first + 1 == samples.size()
                                ? concat(first, " to ", last)
                                : concat(first, " and ", samples.size() - 1, " more");
  return concat(name_, ": samples ", which, " of ", round_size(request.queries), ": ");
}

std::vector<Range> ExternalReward::ranges_of(int64_t size, int64_t count) {
  if (size == 0) size = count;
  std::vector<Range> ranges;
  for (int64_t first = 0; first < count; first += size) {
    ranges.push_back({first, std::min(first + size, count)});
  }
  return ranges;
}

RewardScores ExternalReward::score_all(const std::vector<RewardQuery>& queries,
                                       bool tolerates_failures) {
  const auto round = queries.empty() ? nullptr : queries.front().round;
  if (const std::scoped_lock lock(mutex_); std::exchange(round_, round) != round || !round) {
    begin_round();
  }
  const std::vector<Range> requests = divide(queries);
  std::vector<Answer> answers(queries.size());
  std::atomic<size_t> next = 0;
  const auto take_requests = [&] {
    const size_t worker = take_worker();
    const auto release = [&](const ExternalReward*) { release_worker(worker); };
    const std::unique_ptr<const ExternalReward, decltype(release)> lease(this, release);
    for (size_t index = next++; index < requests.size(); index = next++) {
      const Request request = {.queries = queries, .samples = requests[index], .worker = worker};
      const Outcome outcome = attempt(request, answers);
      if (tolerates_failures) {
        isolate_failures(request, outcome, answers);
        continue;
      }
      std::optional<std::string> failure = outcome.failure;
      for (int64_t i = request.samples.begin; i < request.samples.end && !failure; ++i) {
        failure = answers[i].failure;
      }
      if (!failure) continue;
      next = requests.size();  // The other workers take no more.
      throw Error(*failure);
    }
  };
  std::vector<std::future<void>> threads(std::min(workers_, std::ssize(requests)));
  for (std::future<void>& thread : threads) thread = std::async(std::launch::async, take_requests);
  for (std::future<void>& thread : threads) thread.get();

  RewardScores scores;
  rewards::ExtraMeans extras;
  for (const Answer& answer : answers) {
    if (answer.failure) scores.failures[scores.rewards.size()] = *answer.failure;
    scores.rewards.push_back(answer.reward);
    scores.extras_by_query.push_back(answer.extras);
    for (const auto& [name, value, samples] : answer.extras) extras.add(name, value, samples);
  }
  scores.extras = extras.means();
  return scores;
}

ExternalReward::Outcome ExternalReward::attempt(const Request& request,
                                                std::vector<Answer>& answers) {
  try {
    throw_if_stopped(cancellation());
    int64_t sample = request.samples.begin;
    for (Answer& answer : ask(request)) {
      if (answer.failure) {
        answer.failure->insert(
            0, describe({.queries = request.queries, .samples = {sample, sample + 1}}));
      }
      answers[sample++] = std::move(answer);
    }
    return {};
  } catch (const Error& error) {
    throw_if_stopped(cancellation());
    return {.failure = describe(request) + error.what(), .timed_out = is_timeout(error)};
  }
}

/// One sample can fail a whole request, so a failed request is made again in halves. If both halves
/// time out, the reward is taken to be hung, as asking for each sample would take hours.
void ExternalReward::isolate_failures(const Request& request, const Outcome& outcome,
                                      std::vector<Answer>& answers) {
  if (!outcome.failure) return;
  const auto [first, end] = request.samples;
  if (end - first > 1) {
    const auto half = [&](Range samples) {
      return Request{request.queries, samples, request.worker, /*is_half=*/true};
    };
    const int64_t middle = first + (end - first) / 2;
    const Outcome left = attempt(half({first, middle}), answers);
    const Outcome right = attempt(half({middle, end}), answers);
    if (!left.timed_out || !right.timed_out) {
      isolate_failures(half({first, middle}), left, answers);
      isolate_failures(half({middle, end}), right, answers);
      return;
    }
  }
  for (int64_t sample = first; sample < end; ++sample) answers[sample].failure = outcome.failure;
}

}  // namespace ebb::detail
