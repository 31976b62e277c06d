#include "parallel/roll_call.h"

#include <torch/csrc/distributed/c10d/Store.hpp>

#include <random>

#include "core/error.h"
#include "core/json.h"

namespace ebb::detail {
namespace {

constexpr std::chrono::milliseconds kPollInterval(100);

/// Holds the attempt's name and a count that rises for as long as rank 0 waits.
const std::string kCallKey = "roll-call";

std::string answer_key(const std::string& attempt, int rank) {
  return concat(attempt, "/answer/", rank);
}

std::string roster_key(const std::string& attempt) { return attempt + "/roster"; }

Json read_json(c10d::Store& store, const std::string& key) { return Json::parse(store.get(key)); }

Json answer_with(const RankResources& own) {
  std::random_device random;
  return {{"id", concat(std::hex, random(), random(), random(), random())},
          {"host", own.host},
          {"local_rank", own.local_rank},
          {"gpus", own.gpus},
          {"cpus", own.cpus},
          {"threads", own.threads}};
}

Roster roster_of(const Json& answers) {
  Roster roster{answers.at(0).at("id").get<std::string>(), {}};
  for (const Json& answer : answers) {
    RankResources& rank = roster.ranks.emplace_back();
    answer.at("host").get_to(rank.host);
    answer.at("local_rank").get_to(rank.local_rank);
    answer.at("gpus").get_to(rank.gpus);
    answer.at("cpus").get_to(rank.cpus);
    answer.at("threads").get_to(rank.threads);
  }
  return roster;
}

/// Rank 0's side. Its own id names the attempt.
Json collect_answers(c10d::Store& store, int world_size, const Json& own, Deadline& deadline) {
  const auto attempt = own.at("id").get<std::string>();
  Json answers = Json::array({own});
  for (int64_t count = 0;; ++count) {
    store.set(kCallKey, Json{{"attempt", attempt}, {"count", count}}.dump());
    std::vector<int> missing;
    for (int rank = 1; rank < world_size; ++rank) {
      if (!answers[rank].is_null()) continue;
      if (store.check({answer_key(attempt, rank)})) {
        answers[rank] = read_json(store, answer_key(attempt, rank));
      } else {
        missing.push_back(rank);
      }
    }
    if (missing.empty()) break;
    deadline.set_fault(blame_ranks(missing, "not joined within parallel.timeout_seconds"));
    std::this_thread::sleep_for(kPollInterval);
  }
  store.set(roster_key(attempt), answers.dump());
  return answers;
}

/// Another rank's side. It waits for as long as rank 0 goes on calling, since only rank 0 knows who
/// is missing.
Json await_answers(c10d::Store& store, int rank, const Json& own, std::chrono::seconds timeout,
                   Deadline& deadline) {
  std::string answered;
  std::string earlier_attempt;
  for (Json last_call;; std::this_thread::sleep_for(kPollInterval)) {
    const Json call = read_json(store, kCallKey);
    if (!last_call.is_null() && call != last_call) deadline.restart(silence_limit(timeout));
    last_call = call;
    const auto attempt = call.at("attempt").get<std::string>();
    if (std::exchange(answered, attempt) != attempt) {
      store.set(answer_key(attempt, rank), own.dump());
    }
    if (attempt == earlier_attempt || !store.check({roster_key(attempt)})) continue;
    Json answers = read_json(store, roster_key(attempt));
    if (answers[rank] == own) return answers;
    earlier_attempt = attempt;
  }
}

}  // namespace

Roster call_roll(c10d::Store& store, const Placement& placement, const RankResources& own,
                 std::chrono::seconds timeout, Deadline& deadline) {
  const Json answer = answer_with(own);
  try {
    return roster_of(placement.rank == 0
                         ? collect_answers(store, placement.world_size, answer, deadline)
                         : await_answers(store, placement.rank, answer, timeout, deadline));
  } catch (const c10::DistNetworkError& error) {
    throw Error(rank_zero_fault(placement),
                " before all ranks had joined: ", error.what_without_backtrace());
  }
}

std::string rank_zero_fault(const Placement& placement) {
  return concat(placement.launcher_serves_store ? "the launcher or " : "",
                "rank 0 has stopped answering");
}

}  // namespace ebb::detail
