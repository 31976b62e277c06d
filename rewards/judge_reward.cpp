#include <atomic>

#include "rewards/external_reward.h"
#include "rewards/http_client.h"
#include "rewards/judge_prompt.h"
#include "rewards/judge_reply.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::detail {
namespace {

/// After this many samples in a row have used up their retries on timeouts, the server is taken to
/// be hung. With `on_error`, waiting for each further sample of the step would take hours.
constexpr int64_t kMostTimeoutsInARow = 16;

/// A job gives the base URL, as for OpenAI's clients, or the whole one.
ServerOptions with_endpoint(ServerOptions server) {
  constexpr std::string_view kEndpoint = "/chat/completions";
  const size_t query = std::min(server.url.find_first_of("?#"), server.url.size());
  std::string path = server.url.substr(0, query);
  while (path.ends_with('/')) path.pop_back();
  if (!path.ends_with(kEndpoint)) path += kEndpoint;
  server.url.replace(0, query, path);
  return server;
}

class JudgeReward : public ExternalReward {
 public:
  JudgeReward(const ServerOptions& server, const std::string& name)
      : ExternalReward(concat(name, ": ", printable_url(server.url)), server.judge->concurrency),
        judge_(*server.judge),
        retries_(server.retries),
        prompt_(JudgePrompt::parse(judge_.prompt_template)),
        reader_(judge_) {
    while (std::ssize(clients_) < judge_.concurrency) {
      clients_.emplace_back(with_endpoint(server), judge_.api_key, cancellation());
    }
  }

 private:
  void begin_round() override { timeouts_in_a_row_ = 0; }

  std::vector<Range> divide(const std::vector<RewardQuery>& queries) override {
    return ranges_of(1, std::ssize(queries));
  }

  std::vector<Answer> ask(const Request& request) override {
    require(timeouts_in_a_row_ < kMostTimeoutsInARow, "the judge was not asked, as ",
            kMostTimeoutsInARow, " samples in a row have timed out");
    try {
      const Json score = clients_.at(request.worker)
                             .ask(
                                 body_for(request.queries[request.samples.begin]),
                                 [&](const std::string& reply) { return reader_.score(reply); },
                                 retries_, describe(request));
      timeouts_in_a_row_ = 0;
      return {Answer{.reward = score.get<double>()}};
    } catch (const Timeout&) {
      ++timeouts_in_a_row_;
      throw;
    }
  }

  Json body_for(const RewardQuery& query) const {
    Json messages = Json::array();
    if (judge_.system_prompt) {
      messages.push_back({{"role", "system"}, {"content", *judge_.system_prompt}});
    }
    messages.push_back({{"role", "user"}, {"content", prompt_.render(query)}});
    Json body = {{"model", judge_.model}, {"messages", std::move(messages)}};
    body.update(judge_.request);
    return body;
  }

  JudgeOptions judge_;
  int64_t retries_;
  JudgePrompt prompt_;
  JudgeReplyReader reader_;
  std::vector<HttpClient> clients_;  // Each worker keeps its own connection.
  std::atomic<int64_t> timeouts_in_a_row_ = 0;
};

}  // namespace

std::unique_ptr<Reward> make_judge(const ServerOptions& options, const std::string& name) {
  return std::make_unique<JudgeReward>(options, name);
}

}  // namespace ebb::detail
