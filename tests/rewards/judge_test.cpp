#include "tests/model/hub/mock_server.h"
#include "tests/rewards/queries.h"

namespace ebb::testing {
namespace {

using ::testing::_;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

HttpReply completion(const Json& content, const std::string& finish_reason = "stop") {
  const Json choice = {{"index", 0},
                       {"message", {{"role", "assistant"}, {"content", content}}},
                       {"finish_reason", finish_reason}};
  return {.body = Json{{"object", "chat.completion"}, {"choices", Json::array({choice})}}.dump()};
}

/// The server replies with the prompt that it gets, so a sample's response is the judge's reply.
class Judge : public ::testing::Test {
 protected:
  std::unique_ptr<Reward> start() {
    options.judge = judge;
    return make_text_reward(options, "mine");
  }

  double score(const std::string& reply) {
    return start()->score(queries_of({reply})).rewards.at(0);
  }

  std::string prompt_for(const RewardQuery& query) {
    fixed = completion("1");
    start()->score({query});
    return Json::parse(server.take_requests().at(0).body)["messages"][0]["content"];
  }

  ScopedVariable no_proxy{"no_proxy", "127.0.0.1"};
  std::optional<HttpReply> fixed;
  MockServer server{[this](const HttpRequest& request) {
    return fixed ? *fixed : completion(Json::parse(request.body)["messages"].back()["content"]);
  }};
  JudgeOptions judge = {.model = "big", .prompt_template = "{response}", .concurrency = 4};
  ServerOptions options = {.url = server.url() + "/v1", .retries = 0, .first_wait_seconds = 0.001};
};

TEST_F(Judge, SpeaksChatCompletions) {
  judge.api_key = "sk-test";
  judge.system_prompt = "Be fair.";
  judge.request = {{"temperature", 0}};
  EXPECT_EQ(score("3"), 3);
  const HttpRequest request = server.take_requests().at(0);
  EXPECT_EQ(request.method + request.path, "POST/v1/chat/completions");
  EXPECT_EQ(request.authorization, "Bearer sk-test");
  EXPECT_EQ(Json::parse(request.body), Json::parse(R"({"model": "big", "messages": [
      {"role": "system", "content": "Be fair."}, {"role": "user", "content": "3"}],
      "temperature": 0})"));

  judge.api_key.reset();
  for (const std::string path : {"/v1/?version=2", "/v1/chat/completions?version=2"}) {
    options.url = server.url() + path;
    score("3");
    const HttpRequest next = server.take_requests().at(0);
    EXPECT_EQ(next.path, "/v1/chat/completions?version=2");
    EXPECT_EQ(next.authorization, "");
  }
  judge.api_key = "sk-test\r\n";
  EXPECT_REFUSED(start(), InputError, "the api_key holds white space");
}

TEST_F(Judge, FillsItsTemplateOnceAndLeavesOtherBracesAlone) {
  judge.prompt_template =
      R"({prompt}|{response}|{label}|{columns.the rubric}|{"score": {{x}}} \frac{1}{2} {} {)";
  RewardQuery query = queries_of({"{label}"}, Json::array({7, "8"})).at(0);
  query.content = Json::parse(R"([{"role": "user", "content": "Q"}])");
  query.columns = {{"the rubric", "R"}};
  EXPECT_EQ(prompt_for(query), R"(Q|{label}|[7,"8"]|R|{"score": {x}} \frac{1}{2} {} {)");

  query.columns = {{"rubric", "R"}};
  EXPECT_REFUSED(prompt_for(query), Error, "no value for the {columns.the rubric}");

  judge.prompt_template = "{prompt} {response}";
  query.content =
      Json::parse(R"([{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}])");
  EXPECT_EQ(prompt_for(query), "system: S\n\nuser: Q {label}");
}

TEST_F(Judge, FindsTheScore) {
  for (const auto& [reply, expected] :
       std::map<std::string, double>{{" -0.5\n", -0.5},
                                     {"**7**.", 7},
                                     {"It says 'Score: 10', wrongly.\nScore: 3/10", 3},
                                     {"**Final score:** 4.5. That is 2 more than most.", 4.5},
                                     {R"({"reason": "2 errors", "score": 8})", 8},
                                     {"Rating: [[6]]", 6},
                                     {"<think>Score: 1?</think>\n\n9", 9}}) {
    EXPECT_EQ(score(reply), expected) << reply;
  }
  for (const std::string reply : {"", "7/10", "I count 3 errors", "Score: 7,5", "Score: 1.5e3",
                                  "<think>Score: 1</think>Good"}) {
    EXPECT_REFUSED(score(reply), Error, "the judge's reply has no 'Score: N'");
  }
}

TEST_F(Judge, TakesAPatternAndVerdicts) {
  judge.score_pattern = "<grade>(.*?)</grade>";
  EXPECT_EQ(score("<grade>1</grade> or <grade> 2 </grade> of 5"), 2);
  EXPECT_REFUSED(score("<grade>nan</grade>"), Error, "the judge's score 'nan' is not a finite");
  judge.verdicts = {{"correct", 1}, {"wrong", -1}};
  EXPECT_EQ(score("<grade>Wrong</grade>"), -1);
  judge.score_pattern.reset();
  EXPECT_EQ(score("Nothing is wrong.\n**Correct**."), 1);
  EXPECT_EQ(score("Verdict: WRONG"), -1);
  EXPECT_REFUSED(score("It is not correct."), Error, "no verdict alone on its last line");
  EXPECT_REFUSED(score("Unsure"), Error, "answered 'Unsure', which is not in verdicts");
  judge.score_pattern = "\\d+";
  EXPECT_REFUSED(start(), InputError, "score_pattern needs a group");
}

TEST_F(Judge, RetriesWhatMayPassAndNothingElse) {
  options.retries = 1;
  const std::vector<std::tuple<HttpReply, std::string, size_t>> faults = {
      {{.status = 429}, "HTTP status 429", 2},
      {{.body = "<html>"}, "not a chat completion with text: '<html>'", 2},
      {{.body = R"({"choices": []})"}, "not a chat completion", 2},
      {completion(nullptr), "not a chat completion", 2},
      {completion("Score: 1", "length"), "ran out of tokens", 2},
      {{.status = 401, .body = "no key"}, "sample 1 of 1 (response 'a'): HTTP status 401", 1}};
  for (const auto& [fault, message, requests] : faults) {
    fixed = fault;
    standard_error_of([&] { EXPECT_REFUSED(score("a"), Error, message); });
    EXPECT_EQ(server.take_requests().size(), requests) << message;
  }
}

TEST_F(Judge, ASampleFailsAloneAndTheOthersKeepTheirOrder) {
  const RewardScores scores =
      start()->score_what_it_can(queries_of({"1", "2", "x", "4", "5", "6"}));
  EXPECT_THAT(scores.rewards, ElementsAre(1, 2, _, 4, 5, 6));
  EXPECT_THAT(scores.failures, ElementsAre(Pair(2, HasSubstr("sample 3 of 6"))));
}

TEST_F(Judge, AHungServerIsNotAskedForEverySample) {
  fixed = {.stall = true};
  options.timeout_seconds = 0.02;
  judge.concurrency = 1;
  const RewardScores scores =
      start()->score_what_it_can(queries_of(std::vector<std::string>(100, "1")));
  ASSERT_EQ(scores.failures.size(), 100);
  EXPECT_THAT(scores.failures.at(15), HasSubstr("no reply within 0.02 s"));
  EXPECT_THAT(scores.failures.at(16), AllOf(HasSubstr("not asked"), HasSubstr("16 samples")));
}

}  // namespace
}  // namespace ebb::testing
