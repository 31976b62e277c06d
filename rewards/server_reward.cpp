#include <span>

#include "rewards/external_reward.h"
#include "rewards/http_client.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

Json request_for(std::span<const RewardQuery> batch) {
  Json request = {{"query", Json::array()}, {"prompts", Json::array()}, {"labels", Json::array()}};
  for (const RewardQuery& query : batch) {
    request["query"].push_back(query.whole);
    request["prompts"].push_back(query.prompt);
    // OpenRLHF sends an empty text where the data has no label.
    request["labels"].push_back(query.label.is_null() ? Json("") : query.label);
  }
  return request;
}

/// The reply, if it has a reward for each of the `count` queries from `first` on.
Json checked_reply(const std::string& body, const std::vector<RewardQuery>& queries, size_t first,
                   size_t count) {
  std::optional<Json> reply = parse_reply(body);
  if (!reply)
    throw PassingError("the reply is not JSON, or holds NaN or Infinity: ", excerpt(body));
  const auto rewards = reply->find("rewards");
  if (rewards == reply->end() || !rewards->is_array()) {
    throw PassingError("the reply has no list of \"rewards\": ", excerpt(body));
  }
  if (rewards->size() != count) {
    throw PassingError("the reply has ", rewards->size(), " rewards for ", count, " samples");
  }
  for (size_t index = 0; index < count; ++index) {
    if (is_reward((*rewards)[index])) continue;
    throw PassingError("the reward of ", describe_sample(queries, first + index),
                       " is not a finite number: ", excerpt(body));
  }
  return std::move(*reply);
}

class ServerReward : public detail::ExternalReward {
 public:
  ServerReward(const ServerOptions& options, const std::string& name)
      : ExternalReward(concat(name, ": ", detail::printable_url(options.url)), /*workers=*/1),
        options_(options),
        client_(options, /*api_key=*/std::nullopt, cancellation()) {}

  /// Without a batch size, a server gets the whole round in one request.
  Unit unit() const override { return options_.batch_size > 0 ? Unit::kSample : Unit::kRound; }

 private:
  std::vector<Range> divide(const std::vector<RewardQuery>& queries) override {
    return ranges_of(options_.batch_size, std::ssize(queries));
  }

  std::vector<Answer> ask(const Request& request) override {
    const size_t first = request.samples.begin;
    const size_t count = request.samples.size();
    const Json reply = client_.ask(
        request_for(std::span(request.queries).subspan(first, count)),
        [&](const std::string& body) { return checked_reply(body, request.queries, first, count); },
        request.is_half ? 0 : options_.retries, describe(request));
    std::vector<Answer> answers;
    for (const Json& reward : reply["rewards"]) answers.push_back({reward.get<double>()});
    answers.front().extras = extras_of(reply, count);
    return answers;
  }

  std::string describe(const Request& /*request*/) const override { return name() + ": "; }

  /// A server logs either a value for each sample, or one for the whole request.
  static std::vector<RewardExtra> extras_of(const Json& reply, size_t count) {
    std::vector<RewardExtra> extras;
    const auto add = [&](const std::string& name, const Json& values) {
      if (!values.is_array()) return extras.push_back({name, values, count});
      for (const Json& value : values) extras.push_back({name, value});
    };
    if (reply.contains("scores")) add("scores", reply["scores"]);
    if (const auto logs = reply.find("extra_logs"); logs != reply.end() && logs->is_object()) {
      for (const auto& [name, values] : logs->items()) add(name, values);
    }
    return extras;
  }

  ServerOptions options_;
  detail::HttpClient client_;
};

}  // namespace

std::unique_ptr<Reward> make(const ServerOptions& options, const std::string& name) {
  if (options.judge) return detail::make_judge(options, name);
  return std::make_unique<ServerReward>(options, name);
}

}  // namespace ebb::rewards
