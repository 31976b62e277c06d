#include <set>

#include "rewards/external_reward.h"
#include "rewards/python_worker.h"
#include "rewards/query_json.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::detail {
namespace {

/// Divides the samples into at most `count` ranges of whole groups, as evenly as possible.
std::vector<Range> whole_groups(const std::vector<RewardQuery>& queries, int64_t count) {
  std::vector<int64_t> starts;
  for (int64_t i = 0; i < std::ssize(queries); ++i) {
    if (i == 0 || queries[i].group != queries[i - 1].group) starts.push_back(i);
  }
  const int64_t groups = std::ssize(starts);
  starts.push_back(std::ssize(queries));
  std::vector<Range> ranges(std::min(count, groups));
  for (int64_t i = 0, parts = std::ssize(ranges); i < parts; ++i) {
    ranges[i] = {starts[groups * i / parts], starts[groups * (i + 1) / parts]};
  }
  return ranges;
}

/// Every batch of a round gets the same columns.
std::set<std::string> round_columns(const std::vector<RewardQuery>& queries) {
  if (!queries.empty() && queries.front().round) return queries.front().round->column_names;
  std::set<std::string> names;
  for (const RewardQuery& query : queries) {
    for (const auto& column : query.columns.items()) names.insert(column.key());
  }
  return names;
}

class PythonReward : public ExternalReward {
 public:
  PythonReward(const ProgramOptions& options, const std::string& name)
      : ExternalReward(name, options.workers),
        options_(options),
        workers_(options, "reward",
                 {{"form", options.python->form}, {"kwargs", options.python->kwargs}},
                 cancellation()) {}

  Unit unit() const override { return request_size() > 0 ? Unit::kSample : Unit::kGroup; }

 private:
  /// A plain function of one sample gets a request for each, so that each has its own timeout.
  int64_t request_size() const {
    const bool takes_many = workers_.description().at("takes_many_samples");
    return takes_many ? options_.python->batch_size : 1;
  }

  void begin_round() override { workers_.begin_step(); }

  std::vector<Range> divide(const std::vector<RewardQuery>& queries) override {
    return request_size() > 0 ? ranges_of(request_size(), std::ssize(queries))
                              : whole_groups(queries, options_.workers);
  }

  std::vector<Answer> ask(const Request& request) override {
    Json samples = Json::array();
    for (int64_t i = request.samples.begin; i < request.samples.end; ++i) {
      const RewardQuery& query = request.queries[i];
      Json& sample = samples.emplace_back(query_json(query));
      sample["content"] = query.content;
      sample["whole"] = query.whole;
      sample["response_ids"] = query.response_ids;
      sample["prompt_messages"] = query.prompt_messages;
    }
    const Json reply = workers_.ask(request.worker,
                                    {{"samples", std::move(samples)},
                                     {"column_names", round_columns(request.queries)},
                                     {"total_steps", request.queries.front().progress.total_steps}},
                                    describe(request));
    std::vector<Answer> answers;
    for (const Json& each : reply.at("answers")) {
      Answer& answer = answers.emplace_back();
      if (each.contains("error")) {
        answer.failure = python_failure(each["error"]);
        continue;
      }
      answer.reward = each.at("reward");
      for (const auto& [name, value] : each.at("extras").items()) {
        answer.extras.push_back({name, value});
      }
    }
    return answers;
  }

  ProgramOptions options_;
  PythonWorkers workers_;
};

}  // namespace

std::unique_ptr<Reward> make_python_reward(const ProgramOptions& options, const std::string& name) {
  return std::make_unique<PythonReward>(options, name);
}

}  // namespace ebb::detail
