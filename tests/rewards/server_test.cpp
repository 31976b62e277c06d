#include <csignal>

#include "core/stop_signal.h"
#include "tests/model/hub/mock_server.h"
#include "tests/rewards/queries.h"

namespace ebb::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Not;
using ::testing::Pair;

class RewardServer : public ::testing::Test {
 protected:
  /// Gives these replies in turn, and then the last one again and again.
  MockServer& serve(std::vector<HttpReply> replies) {
    server.emplace([replies = std::move(replies), next = size_t{0}](const HttpRequest&) mutable {
      return replies[std::min(next++, replies.size() - 1)];
    });
    options.url = server->url() + "/get_reward";
    return *server;
  }

  RewardScores score(const std::vector<RewardQuery>& queries = queries_of({"a", "b"})) const {
    return make_text_reward(options, "judge")->score(queries);
  }

  const HttpReply good = {.body = R"({"rewards": [1, -0.5]})"};
  ScopedVariable no_proxy{"no_proxy", "127.0.0.1"};
  ServerOptions options = {.retries = 1, .first_wait_seconds = 0.001};
  std::optional<MockServer> server;
};

TEST_F(RewardServer, SpeaksOpenRlhfsProtocol) {
  serve({good});
  std::vector<RewardQuery> queries = queries_of({"é\n", "\xFF"});
  queries[0].label = 7;
  EXPECT_THAT(score(queries).rewards, ElementsAre(1, -0.5));
  const HttpRequest request = server->take_requests().at(0);
  EXPECT_EQ(request.method + request.path, "POST/get_reward");
  EXPECT_EQ(request.content_type, "application/json");
  EXPECT_EQ(Json::parse(request.body), Json::parse(R"({"query": ["<s>Qé\n", "<s>Q\ufffd"],
      "prompts": ["<s>Q", "<s>Q"], "labels": [7, ""]})"));
}

TEST_F(RewardServer, BatchesKeepTheirOrderAndWeighExtrasBySamples) {
  serve({{.body = R"({"rewards": [1, 2], "scores": [0, 0], "extra_logs": {"x": 1, "y": "no"}})"},
         {.body = R"({"rewards": [3], "scores": [6], "extra_logs": {"x": [4]}})"}});
  options.batch_size = 2;
  const RewardScores scores = score(queries_of({"a", "b", "c"}));
  EXPECT_THAT(scores.rewards, ElementsAre(1, 2, 3));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("scores", 2), Pair("x", 2)));
  EXPECT_EQ(Json::parse(server->take_requests().at(1).body)["query"], Json::array({"<s>Qc"}));
}

TEST_F(RewardServer, RetriesWithAWarningAndThenGivesUp) {
  const std::vector<std::pair<HttpReply, std::string>> faults = {
      {{.status = 503, .body = "busy"}, "HTTP status 503: 'busy'"},
      {{.status = 408}, "HTTP status 408"},
      {{.status = 429}, "HTTP status 429"},
      {{.body = good.body, .cut_after = 5}, "partial file"},
      {{.body = "<html>"}, "not JSON"},
      {{.body = "[1, 2]"}, "no list of \"rewards\""},
      {{.body = R"({"rewards": [1]})"}, "has 1 rewards for 2 samples"},
      {{.body = R"({"rewards": [1, 2, 3]})"}, "has 3 rewards for 2 samples"},
      {{.body = R"({"rewards": [1, NaN]})"}, "holds NaN"},
      {{.body = R"({"rewards": [1, null]})"}, "sample 2 of 2 (response 'b') is not a finite"},
      {{.body = R"({"rewards": ["1", 1]})"}, "sample 1 of 2"},
      {{.body = R"({"rewards": [1, 1e39]})"}, "is not a finite number"}};
  for (const auto& [fault, message] : faults) {
    serve({fault, good, fault});
    EXPECT_THAT(standard_error_of([&] { EXPECT_THAT(score().rewards, ElementsAre(1, -0.5)); }),
                AllOf(HasSubstr(message), HasSubstr("retry 1 of 1")));
    standard_error_of([&] { EXPECT_REFUSED(score(), Error, message); });
    EXPECT_EQ(server->take_requests().size(), 4) << message;
  }
}

TEST_F(RewardServer, ASlowServerIsAskedAgain) {
  serve({{.stall = true}});
  options.timeout_seconds = 0.05;
  EXPECT_REFUSED(score(), Error,
                 "no reply within 0.05 s (timeout_seconds); gave up after attempt 2");
}

TEST_F(RewardServer, AServerThatIsDownIsNamedWithoutSecrets) {
  const std::string address = serve({good}).url().substr(std::string("http://").size());
  server.reset();
  options.url = "http://me:secret@" + address + "/score?key=secret";
  const auto names_it = AllOf(HasSubstr("judge: http://" + address + "/score: "),
                              HasSubstr("connect"), Not(HasSubstr("secret")));
  EXPECT_THAT(standard_error_of([&] {
                EXPECT_THAT([&] { score(); }, ::testing::ThrowsMessage<Error>(names_it));
              }),
              names_it);
}

TEST_F(RewardServer, ARefusalOrARedirectFailsAtOnce) {
  serve({{.status = 422, .body = "no labels"}, {.status = 307, .headers = {{"Location", "/new"}}}});
  EXPECT_REFUSED(score(), Error, "HTTP status 422: 'no labels'");
  EXPECT_REFUSED(score(), Error, "redirects are not followed");
  EXPECT_EQ(server->take_requests().size(), 2);
}

TEST_F(RewardServer, OnlyTheSamplesThatFailARequestAreGivenUp) {
  for (const HttpReply& fault : {HttpReply{.status = 500}, HttpReply{.status = 422}}) {
    server.emplace([&](const HttpRequest& request) {
      const Json queries = Json::parse(request.body)["query"];
      Json rewards = Json::array();
      for (const std::string query : queries) {
        if (query.ends_with("!")) return fault;
        rewards.push_back(query.back() - '0');
      }
      return HttpReply{.body = Json{{"rewards", rewards}}.dump()};
    });
    options.url = server->url();
    options.retries = 0;
    const RewardScores scores = make_text_reward(options, "judge")
                                    ->score_what_it_can(queries_of({"1", "!", "3", "4", "!"}));
    EXPECT_THAT(scores.failures, ElementsAre(Pair(1, HasSubstr(concat(fault.status))), Key(4)));
    EXPECT_THAT(scores.rewards, ElementsAre(1, ::testing::_, 3, 4, ::testing::_));
  }
}

TEST_F(RewardServer, AHungServerIsNotAskedForEachSample) {
  serve({{.stall = true}});
  options.timeout_seconds = 0.05;
  options.retries = 0;
  const std::vector<RewardQuery> queries = queries_of(std::vector<std::string>(16, "a"));
  EXPECT_EQ(make_text_reward(options, "judge")->score_what_it_can(queries).failures.size(), 16);
  EXPECT_LE(server->take_requests().size(), 3);
}

TEST_F(RewardServer, AStopSignalEndsARequestAndTheWaitForARetry) {
  options.timeout_seconds = 1e6;
  for (const HttpReply& reply : {HttpReply{.stall = true}, HttpReply{.status = 503}}) {
    const StopSignal stop;
    server.emplace([&](const HttpRequest&) {
      std::raise(SIGTERM);
      return reply;
    });
    options.url = server->url();
    options.first_wait_seconds = 1e6;
    EXPECT_REFUSED(make_text_reward(options, "judge")->score_what_it_can(queries_of({"a", "b"})),
                   Error, "stopped by SIGTERM");
  }
}

TEST_F(RewardServer, BoundsTheReply) {
  serve({{.body = good.body + std::string(size_t{32} << 20, ' ')}});
  options.retries = 0;
  EXPECT_REFUSED(score(), Error, "larger than 32.00 MiB");
}

TEST_F(RewardServer, RefusesOtherAddresses) {
  const TempDir folder;
  options.url = "file://" + folder.write("reply.json", good.body).string();
  EXPECT_REFUSED(score(), InputError, "judge: the url must start with http:// or https://");
  options.url = "http://127.0.0.1:port/";
  EXPECT_REFUSED(score(), InputError, "judge: bad url");
}

}  // namespace
}  // namespace ebb::testing
