#include <future>
#include <thread>

#include "tests/rewards/queries.h"

namespace ebb::testing {
namespace {

using ::testing::_;
using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;
using ::testing::Pair;

class PythonReward : public ::testing::Test {
 protected:
  /// Starts the function `f` of this source.
  std::unique_ptr<Reward> start(const std::string& source) {
    folder.write(python.file, source);
    options.python = python;
    return make_text_reward(options, "mine");
  }

  /// What a function has written to seen.json.
  Json seen() const { return read_json_file(folder.path() / "seen.json"); }

  const std::string record = "import json\ndef record(x): json.dump(x, open('seen.json', 'w'))\n";
  TempDir folder;
  PythonOptions python = {.file = "mine.py", .function = "f"};
  ProgramOptions options = {.command = {"python3"}, .folder = folder.path()};
};

TEST_F(PythonReward, TakesVerlsForm) {
  python = {.file = source_dir() / "examples/verl_reward/reward.py", .function = "compute_score"};
  options.python = python;
  std::vector<RewardQuery> queries = queries_of({"a 27", "3"}, "7");
  for (RewardQuery& query : queries) query.columns = {{"data_source", "sums"}};
  const RewardScores scores = make_text_reward(options, "mine")->score(queries);
  EXPECT_THAT(scores.rewards, ElementsAre(0.75, 0.5));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("acc", 0.5), Pair("digits", 0.75)));
}

TEST_F(PythonReward, TakesVerlsOwnScorersWithKwargsAndTheFieldsThatTheyName) {
  python.kwargs = {{"bonus", 2}};
  std::vector<RewardQuery> queries = queries_of({"é"}, "é");
  queries[0].group = 4;
  queries[0].progress.step = 9;
  const auto reward = start(record + R"(
def f(model_output, ground_truth, bonus, group, finish_reason=None, step=0.1, **rest):
    record([group, finish_reason, step, rest])
    return (model_output == ground_truth) + bonus
)");
  EXPECT_THAT(reward->score(queries).rewards, ElementsAre(3));
  EXPECT_EQ(seen(), Json::parse(R"([4, "length", 0.1, {}])"));
}

TEST_F(PythonReward, TakesVerlsBatchForm) {
  std::vector<RewardQuery> queries = queries_of({"a", "b"}, 7);
  queries[1].columns = {{"data_source", "sums"}, {"extra_info", {{"n", 4}}}};
  const RewardScores scores = start(record + R"(
def f(data_sources, solution_strs, ground_truths, extra_infos):
    record([data_sources, solution_strs, ground_truths, extra_infos])
    return [1, {"score": 2, "acc": True, "pred": "7"}]
)")
                                  ->score(queries);
  EXPECT_EQ(seen(), Json::parse(R"([[null, "sums"], ["a", "b"], [7, 7], [{}, {"n": 4}]])"));
  EXPECT_THAT(scores.rewards, ElementsAre(1, 2));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("acc", 1)));
}

TEST_F(PythonReward, TakesTrlsForm) {
  std::vector<RewardQuery> queries = queries_of({"a", "b"});
  queries[0].content = "Q";
  queries[0].response_ids = {5, 6};
  queries[0].columns = {{"prompt", "Q"}, {"group", "algebra"}};
  queries[1].content = Json::parse(R"([{"role": "user", "content": "Q"}])");
  for (RewardQuery& query : queries) query.progress = {.step = 3, .total_steps = 10};
  const RewardScores scores = start(record + R"(
async def f(completions, group, trainer_state, log_metric, log_extra, **rest):
    record([completions, group, trainer_state.global_step, trainer_state.max_steps, rest])
    log_metric("calls", 1)
    log_metric("calls", 2)
    log_extra("size", [2, 6])
    return [0.5, None]
)")
                                  ->score(queries);
  EXPECT_EQ(seen(), Json::parse(R"([["a", [{"role": "assistant", "content": "b"}]],
      ["algebra", null], 2, 10,
      {"prompts": ["Q", [{"role": "user", "content": "Q"}]], "completion_ids": [[5, 6], []]}])"));
  EXPECT_THAT(scores.rewards, ElementsAre(0.5, 0));
  EXPECT_THAT(scores.extras,
              ElementsAre(Pair("calls", 1.5), Pair("not_applicable", 0.5), Pair("size", 4)));
}

TEST_F(PythonReward, TakesOpenRlhfsForm) {
  const RewardScores scores = start(record + R"(
from array import array
def f(queries, prompts, labels, **kwargs):
    record([queries, prompts, labels, kwargs])
    size = len(queries[0])
    return {"rewards": array("f", [size]), "scores": 1, "extra_logs": {"twice": [2 * size]}}
)")
                                  ->score(queries_of({"a", "bcd"}));
  EXPECT_EQ(seen(), Json::parse(R"([["<s>Qbcd"], ["<s>Q"], [""], {}])"));
  EXPECT_THAT(scores.rewards, ElementsAre(5, 7));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("scores", 1), Pair("twice", 12)));
}

TEST_F(PythonReward, WorkersGetWholeGroupsUnlessTheBatchSizeIsSet) {
  const std::string source = "def f(completions): return [len(completions)] * len(completions)";
  std::vector<RewardQuery> queries = queries_of({"a", "b", "c", "d", "e", "f"});
  for (int64_t i = 0; i < 6; ++i) queries[i].group = i / 2;
  options.workers = 2;
  EXPECT_THAT(start(source)->score(queries).rewards, ElementsAre(2, 2, 4, 4, 4, 4));
  python.batch_size = 5;
  EXPECT_THAT(start(source)->score(queries).rewards, ElementsAre(5, 5, 5, 5, 5, 1));
}

TEST_F(PythonReward, AsyncCallsRunAtOnceAndFailAlone) {
  const auto reward = start(R"(import asyncio
last_began = asyncio.Event()
async def f(solution_str):
    if solution_str == "3":
        last_began.set()
    await asyncio.wait_for(last_began.wait(), 20)
    return int(solution_str)
)");
  standard_error_of([&] {
    const RewardScores scores = reward->score_what_it_can(queries_of({"1", "x", "3"}));
    EXPECT_THAT(scores.rewards, ElementsAre(1, _, 3));
    EXPECT_THAT(scores.failures, ElementsAre(Pair(1, HasSubstr("ValueError at mine.py:7"))));
  });
}

TEST_F(PythonReward, PrintsAndReadsDoNotReachTheProtocol) {
  const std::string printed = standard_error_of([&] {
    const auto reward = start(R"(import asyncio, os, sys
print("loaded")
def f(solution_str):
    os.system("echo 5; cat")
    print(" " * 70000, file=sys.__stdout__, flush=True)
    return asyncio.run(asyncio.sleep(0, int(solution_str + sys.stdin.read())))
)");
    EXPECT_THAT(reward->score(queries_of({"1", "2"})).rewards, ElementsAre(1, 2));
  });
  EXPECT_TRUE(printed.starts_with("loaded\n5\n   "));
}

TEST_F(PythonReward, ImportsItsNeighboursAndMayHaveTheNameOfAStandardModule) {
  python.file = "scorers/math.py";
  folder.write("scorers/helper.py", "BONUS = 2");
  folder.write("json.py", "raise SystemExit('this is not the standard module')");
  const auto reward =
      start("import math, helper\ndef f(solution_str): return math.sqrt(9) + helper.BONUS");
  EXPECT_THAT(reward->score(queries_of({""})).rewards, ElementsAre(5));
}

TEST_F(PythonReward, CanHandItsFunctionsToOtherProcesses) {
  const auto reward = start(R"(import multiprocessing
def twice(text): return 2 * int(text)
def f(completions):
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.map(twice, completions)
)");
  EXPECT_THAT(reward->score(queries_of({"1", "2"})).rewards, ElementsAre(2, 4));
}

TEST_F(PythonReward, WhatCannotWorkIsRefusedAtTheStart) {
  const std::vector<std::pair<std::string, std::string>> faults = {
      {"def g(solution_str): pass",
       "mine.py:f with python3: the file has no 'f'. Its functions: g"},
      {"f = 3", "expected a function, got 3"},
      {"def f(:", "SyntaxError: "},
      {"import absent_package", "ModuleNotFoundError at mine.py:1: No module named"},
      {"raise SystemExit(3)", "exited with status 3"},
      {"def f(prompt, response, ground_truth): pass", "or set the key form"},
      {"def f(solution_str, scale): pass", "missing a required argument: 'scale'"}};
  standard_error_of([&] {
    for (const auto& [source, message] : faults) EXPECT_REFUSED(start(source), InputError, message);
  });
  python.kwargs = {{"scael", 1}};
  EXPECT_REFUSED(start("def f(completions, scale=1): pass"), InputError, "argument 'scael'");
  options.python->file = "absent.py";
  EXPECT_REFUSED(make_text_reward(options, "mine"), InputError, "there is no file ");
  options.command = {"./absent"};
  EXPECT_REFUSED(make_text_reward(options, "mine"), InputError, "cannot run './absent'");
}

TEST_F(PythonReward, TheKeyFormServesAFunctionWithOtherNames) {
  python.form = "verl";
  EXPECT_THAT(start("def f(a, b): return int(a) - b")->score(queries_of({"9"}, 2)).rewards,
              ElementsAre(7));
}

TEST_F(PythonReward, AWrongReturnIsQuoted) {
  const auto each = start("def f(solution_str): return eval(solution_str)");
  for (const auto& [value, quoted] :
       std::map<std::string, std::string>{{"None", "None, not a finite"},
                                          {"float('nan')", "nan, not a finite"},
                                          {"1e39", "1e+39, not a finite"},
                                          {"'1'", "'1', not a finite"},
                                          {"[1, 2]", "[1, 2], not a finite"},
                                          {"{'acc': 1}", "a dict without 'score'"}}) {
    EXPECT_REFUSED(
        each->score(queries_of({"1", value})), Error,
        "mine: sample 2 of 2 (response '" + value + "'): the function returned " + quoted);
  }
  const auto batch = start("def f(completions, level): return eval(completions[0])");
  const auto score = [&](const std::string& value) {
    std::vector<RewardQuery> queries = queries_of({value, ""});
    queries[0].columns = {{"level", 1}};
    batch->score(queries);
  };
  EXPECT_REFUSED(score("[1]"), Error, "samples 1 to 2 of 2: the function returned 1 rewards for 2");
  EXPECT_REFUSED(score("1.0"), Error, "returned 1.0, not a list of rewards");
  EXPECT_REFUSED(score("[1, 'a']"), Error,
                 "sample 2 of 2 (response ''): the function returned 'a'");
  EXPECT_REFUSED(batch->score(queries_of({""})), Error,
                 "'level'. Each further parameter must match");
}

TEST_F(PythonReward, ASampleThatFailsItsBatchIsFoundAndItsTracebackPrintedOnce) {
  options.retries = 0;
  const std::string printed = standard_error_of([&] {
    const RewardScores scores = start(R"(import os
def f(completions):
    if completions[-1] == "crash":
        os._exit(4)
    return list(map(int, completions))
)")
                                    ->score_what_it_can(queries_of({"1", "x", "3", "4", "crash"}));
    EXPECT_THAT(scores.rewards, ElementsAre(1, _, 3, 4, _));
    EXPECT_THAT(scores.failures, ElementsAre(Pair(1, HasSubstr("ValueError at mine.py:5")),
                                             Pair(4, HasSubstr("exited with status 4"))));
  });
  EXPECT_THAT(printed, HasSubstr("mine.py\", line 5, in f"));

  const std::string twice = standard_error_of([&] {
    start("def f(solution_str): return 1 / 0")->score_what_it_can(queries_of({"1", "2"}));
  });
  EXPECT_EQ(twice.rfind("Traceback"), 0);
}

TEST_F(PythonReward, ACrashIsFollowedByARestartThatLoadsTheFileAgain) {
  const std::string printed = standard_error_of([&] {
    const auto reward = start(R"(import os, signal
def f(solution_str):
    if solution_str == "2" and not os.path.exists("crashed"):
        open("crashed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    return int(solution_str)
)");
    EXPECT_THAT(reward->score(queries_of({"1", "2", "3"})).rewards, ElementsAre(1, 2, 3));
  });
  EXPECT_THAT(printed, AllOf(HasSubstr("sample 2 of 3"), HasSubstr("(Killed); restart 1 of 1")));
}

TEST_F(PythonReward, AHangEndsAtTheTimeLimit) {
  options.retries = 0;
  options.timeout_seconds = 1;
  // On a busy machine the start may time out too, with the same message.
  EXPECT_REFUSED(start("import time\ndef f(completions): time.sleep(600)")->score(queries_of({""})),
                 Error, "within 1 s (timeout_seconds)");
}

TEST_F(PythonReward, CancellingEndsAWait) {
  options.timeout_seconds = 1e6;
  const auto reward =
      start("import time\ndef f(solution_str): open('began', 'w').close(); time.sleep(1e6)");
  auto scoring =
      std::async(std::launch::async, [&] { reward->score_what_it_can(queries_of({""})); });
  while (!fs::exists(folder.path() / "began"))
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  reward->cancel();
  EXPECT_REFUSED(scoring.get(), Error, "cancelled");
}

TEST_F(PythonReward, OneAnswerMayBeLargerThanAProgramsLimit) {
  const auto reward = start("def f(solution_strs): return [{'score': 1, 'x' * 2**20: 2}] * 2");
  const RewardScores scores = reward->score(queries_of({"a", "b"}));
  EXPECT_THAT(scores.rewards, Each(1));
  EXPECT_THAT(scores.extras, ElementsAre(Key(::testing::SizeIs(1 << 20))));
}

}  // namespace
}  // namespace ebb::testing
