#include <fstream>

#include "tests/rewards/queries.h"

namespace ebb::testing {
namespace {

using Kind = RuleOptions::Kind;

double score(const RuleOptions& rule, const std::string& response, const Json& label = nullptr) {
  return make_text_reward(rule, "mine")->score(queries_of({response}, label)).rewards.at(0);
}

struct Case {
  std::string response;
  Json label;
  double reward;
};

void expect_scores(Kind kind, const std::vector<Case>& cases) {
  for (const auto& [response, label, reward] : cases) {
    EXPECT_EQ(score({.kind = kind}, response, label), reward) << response << " against " << label;
  }
}

TEST(RewardRules, LengthCountsCodePoints) {
  EXPECT_EQ(score({.target = 4}, "é潮🌊a"), 0);
  EXPECT_EQ(score({.target = 4}, "é"), -0.75);
  EXPECT_EQ(score({.target = 4}, "abcdef"), -0.5);
  EXPECT_EQ(score({.target = 0}, "abc"), -3);
}

TEST(RewardRules, Gsm8kTakesTheLastMarkedNumber) {
  expect_scores(Kind::kGsm8k, {{"so\n#### 72", "72", 1},
                               {"#### 72 apples", 72, 1},
                               {"#### 72", 72.0, 1},
                               {"#### -0.5", -0.5, 1},
                               {"#### 1,080", "1080", 1},
                               {"#### 1080", "3 + 4\n#### 1,080\n", 1},
                               {"#### 5", Json::array({4, "5"}), 1},
                               {"#### 5 #### 72", "72", 1},
                               {"#### 72 #### 5", "72", 0},
                               {"#### 72 #### - done", "72", 1},
                               {"#### 72" + std::string(5000, ' '), "72", 1},
                               {"#### -72", "72", 0},
                               {"#### $72", "72", 0},
                               {"####72", "72", 0},
                               {"72", "72", 0},
                               {"", "72", 0}});
}

TEST(RewardRules, Gsm8kWarnsOnceWhenItsWindowHidesARightAnswer) {
  std::string fits = "#### 72";
  for (int count = 0; count < 293; ++count) fits += "é";
  const auto reward = make_text_reward(RuleOptions{.kind = Kind::kGsm8k, .window = 300}, "mine");
  const auto warnings = [&](const std::string& response, int label, double expected) {
    return standard_error_of(
        [&] { EXPECT_EQ(reward->score(queries_of({response}, label)).rewards.at(0), expected); });
  };
  EXPECT_EQ(warnings(fits, 72, 1), "");
  EXPECT_EQ(warnings(fits + "é", 73, 0), "");
  EXPECT_THAT(warnings(fits + "é", 72, 0), ::testing::HasSubstr("Set window to 0"));
  EXPECT_EQ(warnings(fits + "é", 72, 0), "");
}

TEST(RewardRules, CompareNumbersAsNumbers) {
  const std::string huge(20000, '7');
  const std::vector<Case> numbers = {{"42", "042", 1},
                                     {"007", 7, 1},
                                     {"19.0", "19", 1},
                                     {"19.", 19, 1},
                                     {"19", "19.00", 1},
                                     {"-0", 0, 1},
                                     {"0.00001", 1e-5, 1},
                                     {"0.00001", "1e-05", 1},
                                     {"2.50", "2.5", 1},
                                     {"1,000,000,000,000,000", 1e15, 1},
                                     {"0" + huge + ".0", huge, 1},
                                     {huge + "8", huge + "7", 0},
                                     {"9007199254740993", 9007199254740992, 0},
                                     {"0.30000000000000000001", "0.3", 0},
                                     {"420", "042", 0},
                                     {"-42", 42, 0}};
  for (const auto& [number, label, reward] : numbers) {
    expect_scores(Kind::kGsm8k, {{"#### " + number, label, reward}});
    expect_scores(Kind::kBoxed, {{"\\boxed{" + number + "}", label, reward}});
    // `math` rounds decimals to six places.
    expect_scores(Kind::kMath, {{"Answer: " + number, label, label == "0.3" ? 1 : reward}});
  }
}

TEST(RewardRules, Gsm8kAcceptsEachTestSolutionForItsOwnAnswerOnly) {
  SKIP_WITHOUT_SHARED_DIR();
  std::ifstream lines(shared_dir() / "data/gsm8k/test.jsonl");
  int count = 0;
  for_each_json_line(lines, "test.jsonl", [&](const Json& record, const std::string& /*origin*/) {
    const std::string solution = record["answer"];
    std::string digits = solution.substr(solution.rfind(' '));
    std::erase(digits, ',');
    const int64_t answer = std::stoll(digits);
    expect_scores(Kind::kGsm8k,
                  {{solution, solution, 1}, {solution, answer, 1}, {solution, answer + 1, 0}});
    ++count;
  });
  EXPECT_EQ(count, 1319);
}

TEST(RewardRules, BoxedTakesTheLastBox) {
  expect_scores(Kind::kBoxed, {{R"(\boxed{1} no, $\boxed{2}$.)", 2, 1},
                               {R"(\boxed{2} no, \boxed{1})", 2, 0},
                               {R"(\boxed{2} no, \boxed{2)", 2, 0},
                               {R"(\boxed{\frac{x^{10}}{12}} {})", R"(\frac{x^{10}}{12})", 1},
                               {R"(\boxed{\left\{ 1 \right.})", R"(\{1)", 1},
                               {R"(\boxed {7})", R"(So it is $\boxed{7}$.)", 1},
                               {"\xFF\\boxed{7\xFF}", 7, 0},
                               {R"(\boxed{})", 7, 0},
                               {"7", 7, 0}});
}

TEST(RewardRules, BoxedIgnoresTypesettingOnly) {
  std::vector<Case> cases = {{R"(\dfrac12)", R"(\frac{1}{2})", 1},
                             {"-11/20", R"(-\tfrac{11}{20})", 1},
                             {R"(\left( 3,\, \sqrt2 \right))", R"((3,\sqrt{2}))", 1},
                             {R"(90^\circ)", R"(90^{\circ})", 1},
                             {R"(\$10{,}000)", 10000, 1},
                             {R"(1,\!234,\!567)", 1234567, 1},
                             {R"(12 \text{ cm}^2)", 12, 1},
                             {R"(\text{Evelyn})", "Evelyn", 1},
                             {R"(x = .5\%)", 0.5, 1},
                             {R"(1 \\ 2)", R"(1\\2)", 1},
                             {R"(\frac{1}{23})", R"(\frac{12}{3})", 0},
                             {"(1,100)", "(1100)", 0},
                             {R"(\leftarrow)", R"(\rightarrow)", 0},
                             {"0.5", "1/2", 0}};
  for (Case& one : cases) one.response = "\\boxed{" + one.response + "}";
  expect_scores(Kind::kBoxed, cases);
}

TEST(RewardRules, BoxedWarnsOfARightAnswerThatHasNoBox) {
  const auto warnings = [](const std::string& response) {
    return standard_error_of([&] { EXPECT_EQ(score({.kind = Kind::kBoxed}, response, 9), 0); });
  };
  EXPECT_THAT(warnings("Answer: 9"), ::testing::HasSubstr("The rule math reads both"));
  EXPECT_EQ(warnings("Answer: 8"), "");
}

TEST(RewardRules, MathTakesABoxOrElseTheLastAnswerLine) {
  expect_scores(Kind::kMath, {{"Four and five.\nAnswer: 9", 9, 1},
                              {"Answer: 8\nNo.\nanswer : 9\nThat is my answer.", 9, 1},
                              {"Answer: 9\nNo.\nAnswer: 8", 9, 0},
                              {"**Final Answer:** $9$.\r\n", 9, 1},
                              {"**Answer**: **9**", 9, 1},
                              {"Answer:\n\\[\n\\frac{18}{2}\n\\]", 9, 1},
                              {"Answer: \\( x = 9 \\)", 9, 1},
                              {"Answer: The total is 9 dollars.", 9, 1},
                              {"Answer: **9** apples", 9, 1},
                              {"__Answer: 9__", 9, 1},
                              {"Answer: _9_.", 9, 1},
                              {"I need no \\boxed{}.\nAnswer: 9", 9, 1},
                              {"Answer: 9 or 8", 9, 0},
                              {"Answer: not 9", 9, 0},
                              {"\\boxed{9}\nAnswer: see above", 9, 1},
                              {"Answer:", 9, 0},
                              {"It is 9.", 9, 0},
                              {"Answer: 9", "So \\boxed{9}.", 1},
                              {"Answer: 9", "4 + 5 = 9\n#### 9", 1}});
}

TEST(RewardRules, MathComparesValues) {
  std::vector<Case> cases = {{"0.5", "1/2", 1},
                             {R"(1\,234\,567)", 1234567, 1},
                             {"-2 1/4", -2.25, 1},
                             {"1.5e-3", R"(\frac{3}{2000})", 1},
                             {R"(33\frac13\%)", "1/3", 1},
                             {R"(\frac{1}{\sqrt2})", R"(\frac{\sqrt{2}}{2})", 1},
                             {R"(2\frac{\pi}{4})", R"(\pi/2)", 1},
                             {R"(\textbf{12} \text{ m}/\text{s}^2)", 12, 1},
                             {R"(\left(0.5, 3\right])", R"((\frac12,3])", 1},
                             {R"(3 \text{ or } -1)", R"(\{-1, 3.0\})", 1},
                             {R"(\text{Yes})", "yes", 1},
                             {"x^{2} + 1", "x^2+1", 1},
                             {"1 + x^2", "x^2+1", 0},
                             {"(0.5, 3)", R"((\frac12,3])", 0},
                             {"(3, 1)", "(1, 3)", 0},
                             {"(1,100)", 1100, 0},
                             {"1, 1, 2", "1, 2, 2", 0},
                             {"0.0000002", "0.0000001", 0},
                             {"2m", 2, 0},
                             {R"(2\mathrm{i})", 2, 0},
                             {"5 million", 5, 0},
                             {"x = 1, y = 2", 2, 0},
                             {"x <= 2", 2, 0},
                             {"y = 2", "x = 2", 0},
                             {"2", "x + y = 2", 0},
                             {R"(12.5\% \text{ of all})", "1/8", 1},
                             {"3.33333E-1", "1/3", 1},
                             {R"(2.0 \times 10^{1})", "20%", 0},
                             {"2/0", "1/0", 0}};
  for (Case& one : cases) one.response = "\\boxed{" + one.response + "}";
  expect_scores(Kind::kMath, cases);
}

TEST(RewardRules, ScoreHostileResponses) {
  const auto repeated = [](const std::string& part, size_t bytes) {
    std::string text;
    while (text.size() < bytes) text += part;
    return text;
  };
  std::vector<std::string> answers = {"1e999999999",       "1e-99999999999999999999999",
                                      "9^{9^{9^{9^{9}}}}", "10^{999999999}",
                                      R"(\sqrt[0]{2})",    "(-8)^{0.5}",
                                      "\xFF\xFE"};
  for (const size_t bytes : {2000, 4000, 1'000'000}) {
    for (const char* part : {"(", "1\\frac{", "\\sqrt", "\\text{1", "\\text{a}", "-", "9^", " ",
                             ".", "9^{999}*", "1,", "answer ", "#### ", "=", " abc", "\\sqrt2"}) {
      answers.push_back("1" + repeated(part, bytes) + "?");
    }
    answers.push_back(repeated("{", bytes / 2) + "1" + repeated("}", bytes / 2));
  }
  for (const std::string& answer : answers) {
    expect_scores(Kind::kMath, {{"Answer: " + answer, 7, 0}});
    expect_scores(Kind::kBoxed, {{"\\boxed{" + answer + "}", 7, 0}});
    expect_scores(Kind::kGsm8k, {{"#### " + answer, 7, 0}});
  }
  expect_scores(Kind::kMath, {{"Answer: 1e999999999", "10e999999998", 1}});
}

TEST(RewardRules, ReadAListThatACellHoldsAsText) {
  for (const char* label : {R"(["3", "\\frac{1}{2}"])", R"(['3' '\\frac{1}{2}'])"}) {
    expect_scores(Kind::kBoxed, {{R"(\boxed{\frac12})", label, 1}, {R"(\boxed{2})", label, 0}});
  }
  expect_scores(Kind::kMath, {{R"(\boxed{1})", "[1, 2]", 0}});
  expect_scores(Kind::kBoxed, {{R"(\boxed{72})", "[72.0]", 1}, {R"(\boxed{[72]})", "[72]", 1}});
  expect_scores(Kind::kGsm8k,
                {{"#### 8", "[7, 8]", 1}, {"#### 7", "[7. 8.5]", 1}, {"#### 78", "[7 8]", 0}});
  expect_scores(Kind::kExact, {{"a", R"(["a"])", 0}, {R"(["a"])", R"(["a"])", 1}});
}

TEST(RewardRules, ExactTrimsOnlyTheEnds) {
  expect_scores(Kind::kExact, {{"\u3000 low tide\r\n", "low tide ", 1},
                               {"low  tide", "low tide", 0},
                               {"Low tide", "low tide", 0},
                               {"7", Json::array({"seven", 7}), 1},
                               {"8", Json::array({"seven", 7}), 0}});
}

TEST(RewardRules, PatternSearchesUtf8) {
  const RuleOptions rule = {.kind = Kind::kPattern, .pattern = R"(<a>\w.</a>)"};
  EXPECT_EQ(score(rule, "\xFF then <a>é🌊</a>!"), 1);
  EXPECT_EQ(score(rule, "<a>é</a>"), 0);
  EXPECT_REFUSED(score({.kind = Kind::kPattern, .pattern = "a("}, ""), InputError,
                 "mine: bad pattern 'a(' at byte 2");
  EXPECT_REFUSED(score({.kind = Kind::kPattern}, ""), InputError, "the pattern is empty");
}

TEST(RewardRules, ASearchThatGivesUpIsAnError) {
  const RuleOptions rule = {.kind = Kind::kPattern, .pattern = "(*LIMIT_MATCH=1000)(a+)+$"};
  EXPECT_REFUSED(score(rule, std::string(40, 'a') + "b"), Error, "match limit exceeded");
}

TEST(RewardRules, RefusesLabelsThatNothingCouldMatch) {
  const RuleOptions gsm8k = {.kind = Kind::kGsm8k};
  const RuleOptions boxed = {.kind = Kind::kBoxed};
  EXPECT_REFUSED(check_label(gsm8k, nullptr), InputError, "needs a label");
  EXPECT_REFUSED(check_label(gsm8k, "72 clips"), InputError, "'72 clips' is neither a number");
  EXPECT_REFUSED(check_label(gsm8k, Json::array()), InputError, "empty list");
  EXPECT_REFUSED(check_label(boxed, Json{{"a", 1}}), InputError, R"(not '{"a":1}')");
  EXPECT_REFUSED(check_label(boxed, "\\boxed{1"), InputError, "lacks a brace");
  EXPECT_REFUSED(check_label(RuleOptions{.kind = Kind::kExact}, " "), InputError, "no answer");
  EXPECT_REFUSED(check_label(boxed, "Each of the boxes has 4 pens, so 12."), InputError, "prose");
  EXPECT_REFUSED(check_label(boxed, 1.2345678901234568e29), InputError, "has lost digits");
  EXPECT_REFUSED(check_label(RuleOptions{.kind = Kind::kMath}, "$ $"), InputError, "no answer");
  EXPECT_NO_THROW(check_label(boxed, "no real solutions exist"));
  EXPECT_REFUSED(score(gsm8k, "x"), InputError, "mine: sample 1 of 1 (response 'x'): the rule");
  EXPECT_NO_THROW(check_label(RuleOptions{.kind = Kind::kLength}, nullptr));
  EXPECT_NO_THROW(check_label(ServerOptions{}, nullptr));
}

TEST(RuleFailures, DoNotSpoilTheOtherSamples) {
  std::vector<RewardQuery> queries = queries_of({"a", "a", "b"}, "a");
  queries[1].label = nullptr;
  const RewardScores scores =
      make_text_reward(RuleOptions{.kind = RuleOptions::Kind::kExact}, "mine")
          ->score_what_it_can(queries);
  EXPECT_THAT(scores.failures, ::testing::ElementsAre(::testing::Key(1)));
  EXPECT_THAT(scores.rewards, ::testing::ElementsAre(1, ::testing::_, 0));
}

}  // namespace
}  // namespace ebb::testing
