#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>

#include "tests/rewards/queries.h"

namespace ebb::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Pair;

/// Sets $r to each response, and then runs `body`.
std::string for_each_sample(const std::string& body) {
  return R"(while read -r line; do r=${line#*'"response":"'}; r=${r%%'"'*}; )" + body + "; done";
}

class RewardProgram : public ::testing::Test {
 protected:
  std::unique_ptr<Reward> start(const std::string& script) {
    options.command = {"sh", "-c", script};
    return make_text_reward(options, "mine");
  }

  RewardScores score(const std::string& body) {
    return start(for_each_sample(body))->score(queries_of({"1", "2", "3"}));
  }

  std::unique_ptr<Reward> adapt(const std::string& python,
                                const std::vector<std::string>& flags = {}) {
    options.command = {"python3", "-B", example / "adapter.py", folder.write("mine.py", python)};
    options.command.insert(options.command.end(), flags.begin(), flags.end());
    return make_text_reward(options, "mine");
  }

  const fs::path example = source_dir() / "examples/verl_reward";
  TempDir folder;
  ProgramOptions options = {.folder = folder.path()};
};

TEST_F(RewardProgram, OneProcessGetsALineForEachSample) {
  const auto reward = start(for_each_sample(R"(printf '%s\n' "$line" >seen; echo $((n += 1)))"));
  std::vector<RewardQuery> queries = queries_of({"a", "é\n"}, 7);
  queries[1].columns = {{"level", 2}};
  queries[1].response_ids = {5, 6, 7};
  queries[1].finish_reason = FinishReason::kStop;
  queries[1].prompt_tokens = 2;
  queries[1].group = 1;
  queries[1].progress.step = 9;
  EXPECT_THAT(reward->score(queries).rewards, ElementsAre(1, 2));
  EXPECT_THAT(reward->score(queries).rewards, ElementsAre(3, 4));
  EXPECT_EQ(read_json_file(folder.path() / "seen"), Json::parse(R"(
      {"prompt": "<s>Q", "response": "é\n", "label": 7, "columns": {"level": 2},
       "prompt_tokens": 2, "response_tokens": 3, "finish_reason": "stop", "group": 1, "step": 9,
       "validation": false})"));
}

TEST_F(RewardProgram, ObjectsCarryExtras) {
  folder.write("1", R"({"reward": 0.5, "score": 9, "acc": true, "error": null})");
  folder.write("2", R"({"score": -2, "acc": 0, "note": "text", "error": ""})");
  folder.write("3", "4\r");
  const RewardScores scores = score("cat $r; echo");
  EXPECT_THAT(scores.rewards, ElementsAre(0.5, -2, 4));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("acc", 0.5), Pair("score", 9)));
}

TEST_F(RewardProgram, WorkersRunSideBySideAndKeepTheOrder) {
  options.workers = 2;
  const std::string first_ends_last = "touch $r; until [ $r != 1 -o -e 3 ]; do sleep 0.01; done; ";
  EXPECT_THAT(score(first_ends_last + "echo $r").rewards, ElementsAre(1, 2, 3));
}

TEST_F(RewardProgram, LinesLargerThanAPipePassBothWays) {
  // It fills its output before it has read its input.
  const auto reward = start("head -c 9 >start; printf '%200000s' ''; head -n 1 | wc -c; cat >rest");
  EXPECT_GT(reward->score(queries_of({std::string(300000, 'x')})).rewards.at(0), 300000);
}

TEST_F(RewardProgram, ACrashRepeatsItsSampleAndIgnoresWhatItWrote) {
  const std::string crash_once =
      "[ $r != 2 -o -e old ] || { touch old; echo 9; echo oh >&2; exit 3; }";
  EXPECT_THAT(
      standard_error_of(
          [&] { EXPECT_THAT(score(crash_once + "; echo $r").rewards, ElementsAre(1, 2, 3)); }),
      AllOf(HasSubstr("oh\n"), HasSubstr("status 3, after it wrote '9\\n'; restart 1 of 1")));
}

TEST_F(RewardProgram, RestartsAreBounded) {
  options.retries = 2;
  EXPECT_REFUSED(score("echo >>starts; kill -9 $$"), Error,
                 "mine: sample 1 of 3 (response '1'): the program was ended by a signal (Killed)");
  EXPECT_EQ(read_file(folder.path() / "starts"), "\n\n\n");
}

TEST_F(RewardProgram, SamplesThatFailDoNotSpoilTheOthers) {
  options.retries = 0;
  const auto reward = start(for_each_sample(
      "case $r in crash) exit 1;; nan) echo NaN;; twice) echo 8; echo 9;; *) echo $r;; esac"));
  const RewardScores scores =
      reward->score_what_it_can(queries_of({"crash", "1", "nan", "2", "twice", "3"}));
  EXPECT_THAT(scores.failures,
              ElementsAre(Pair(0, HasSubstr("exited with status 1")), Pair(2, HasSubstr("'NaN'")),
                          Pair(4, HasSubstr("more than one line"))));
  EXPECT_THAT(scores.rewards, ElementsAre(::testing::_, 1, ::testing::_, 2, ::testing::_, 3));
}

TEST_F(RewardProgram, WritingToADeadProgramRaisesNoSignal) {
  options.retries = 0;
  EXPECT_REFUSED(start("head -c 9 >start")->score(queries_of({std::string(300000, 'x')})), Error,
                 "exited with status 0");
}

TEST_F(RewardProgram, AHangEndsAtTheTimeLimit) {
  options.timeout_seconds = 0.5;
  EXPECT_REFUSED(score("sleep 600"), Error, "within 0.5 s (timeout_seconds); no restart is left");
}

TEST_F(RewardProgram, ABadAnswerIsQuoted) {
  for (const std::string answer : {"NaN", "null", "1e39", "true", "\"1\"", "", "Loading",
                                   R"({"value": 1})", R"({"reward": null, "score": 1})"}) {
    EXPECT_REFUSED(score("[ $r = 2 ] && echo '" + answer + "' || echo 1"), Error,
                   "sample 2 of 3 (response '2'): the program answered '" + answer + "'");
  }
  EXPECT_REFUSED(score(R"(echo '{"reward": 0, "error": "no sandbox"}')"), Error,
                 "reported an error: 'no sandbox'");
  EXPECT_REFUSED(score("yes"), Error, "wrote more than 1.00 MiB");
}

TEST_F(RewardProgram, AStrayNumberIsNoticedHoweverLateTheAnswerComes) {
  EXPECT_REFUSED(score("[ $r != 3 ] || { echo 9; sleep 0.1; }; echo $r"), Error,
                 "sample 3 of 3 (response '3'): the program wrote more than one line: '9\\n3\\n'");
}

TEST_F(RewardProgram, ACommandThatCannotStartIsRefused) {
  EXPECT_REFUSED(start("exit 2"), InputError, "did not start: the program exited with status 2");
  EXPECT_REFUSED(start("echo 1; " + for_each_sample("echo 1")), InputError, "'1\\n' unasked");
  options.command = {"./absent"};
  EXPECT_REFUSED(make_text_reward(options, "mine"), InputError,
                 "cannot run './absent' in " + folder.path().string() + ": No such file");
}

TEST_F(RewardProgram, InheritsNeitherDescriptorsNorTheProcessGroup) {
  const int descriptor = fcntl(STDERR_FILENO, F_DUPFD, 100);
  EXPECT_THAT(score(concat("[ -e /proc/$$/fd/", descriptor, " ]; echo $?")).rewards,
              ::testing::Each(1));
  close(descriptor);
  EXPECT_NE(getpgid(start(for_each_sample("echo $$"))->score(queries_of({""})).rewards[0]),
            getpgrp());
}

/// Its processes all hold a FIFO open, which hangs up when the last is gone.
class StubbornProgram : public RewardProgram {
 protected:
  void SetUp() override {
    ASSERT_EQ(mkfifo((folder.path() / "fifo").c_str(), 0600), 0);
    fifo_ = open((folder.path() / "fifo").c_str(), O_RDONLY | O_NONBLOCK);
  }
  void TearDown() override { close(fifo_); }

  std::unique_ptr<Reward> start_stubborn(const std::string& body) {
    return start("exec 3>fifo; trap '' HUP TERM; sleep 600 & " + for_each_sample(body));
  }

  bool sees(short event, int milliseconds = 20000) const {
    pollfd watched = {.fd = fifo_, .events = event, .revents = 0};
    return poll(&watched, 1, milliseconds) == 1 && (watched.revents & event) != 0;
  }

 private:
  int fifo_ = -1;
};

TEST_F(StubbornProgram, EndsWithTheReward) {
  auto reward = start_stubborn("echo 1");
  EXPECT_FALSE(sees(POLLHUP, 0));
  reward.reset();
  EXPECT_TRUE(sees(POLLHUP));
}

TEST_F(StubbornProgram, EndsWithAKilledTrainerEvenWhenHung) {
  const pid_t trainer = fork();
  ASSERT_GE(trainer, 0);
  if (trainer == 0) {
    EXPECT_NO_THROW(start_stubborn("echo >&3; sleep 600")->score(queries_of({"1"})));
    _exit(1);
  }
  EXPECT_TRUE(sees(POLLIN));
  EXPECT_FALSE(sees(POLLHUP, 0));
  kill(trainer, SIGKILL);
  waitpid(trainer, nullptr, 0);
  EXPECT_TRUE(sees(POLLHUP));
}

using VerlAdapter = RewardProgram;

TEST_F(VerlAdapter, RunsTheExample) {
  std::vector<RewardQuery> queries = queries_of({"a 27", "3"}, "7");
  for (RewardQuery& query : queries) query.columns = {{"data_source", "sums"}};
  const std::string python = read_file(example / "reward.py");
  const RewardScores scores = adapt(python)->score(queries);
  EXPECT_THAT(scores.rewards, ElementsAre(0.75, 0.5));
  EXPECT_THAT(scores.extras, ElementsAre(Pair("acc", 0.5), Pair("digits", 0.75)));
  queries[1].columns["data_source"] = "poems";
  EXPECT_THAT(standard_error_of([&] {
                EXPECT_REFUSED(adapt(python)->score(queries), Error, "no reward for poems");
              }),
              HasSubstr("Traceback"));
}

TEST_F(VerlAdapter, TakesOtherFormsAndKeepsPrintsApart) {
  const std::string python = R"(import os
print("loaded")
def compute_score(model_output, truth, bonus=0):
    os.system("echo 5")
    return (model_output == truth) + bonus
async def other(solution_str, **rest):
    return {"score": rest["extra_info"]["n"], "reward": 9, "pred": "1", "gap": float("nan")}
def broken(solution_str, ground_truth):
    return float("nan")
)";
  std::vector<RewardQuery> queries = queries_of({"é"}, "é");
  queries[0].columns = {{"extra_info", {{"n", 4}}}};
  const std::string printed = standard_error_of([&] {
    EXPECT_THAT(adapt(python, {"--kwargs", R"({"bonus": 2})"})->score(queries).rewards,
                ElementsAre(3));
    const RewardScores scores = adapt(python, {"--name", "other"})->score(queries);
    EXPECT_THAT(scores.rewards, ElementsAre(4));
    EXPECT_TRUE(scores.extras.empty());
    EXPECT_REFUSED(adapt(python, {"--name", "broken"})->score(queries), Error, "the score is nan");
    EXPECT_REFUSED(adapt(python, {"--name", "absent"}), InputError, "exited with status 1");
  });
  EXPECT_THAT(printed, AllOf(HasSubstr("loaded\n5\n"), HasSubstr("has no function absent")));
}

}  // namespace
}  // namespace ebb::testing
