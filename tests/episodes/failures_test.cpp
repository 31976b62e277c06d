// What a tool or an environment does wrong costs only the episode that made it do so.

#include <atomic>
#include <csignal>
#include <fstream>

#include "core/stop_signal.h"
#include "tests/episodes/episode_job.h"

namespace ebb::testing {
namespace {

int64_t entries_in(const fs::path& folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

int64_t resident_kib(const fs::path& process) {
  const std::string status = read_file(process / "status");
  return std::stoll(status.substr(status.find("VmRSS:") + 6));
}

bool is_running(const std::string& pid) {
  std::string stat;
  std::getline(std::ifstream("/proc/" + pid + "/stat"), stat);
  return !stat.empty() && stat.find(") Z") == std::string::npos;
}

class ToolFailure : public EpisodeJobTest {
 protected:
  ToolFailure() {
    folder.write("tools.py", R"py(
import ctypes, os, subprocess, threading, time

arrived = threading.Semaphore(0)

def act(how: str, others: int = 0):
    """In the first process, every call is still open when the culprit strikes."""
    is_first = not os.path.exists("struck")
    if how.isdigit():
        arrived.release()
        if is_first: time.sleep(600)
        return how
    if how == "pid": return os.getpid()
    if how == "child": return subprocess.Popen(["sleep", "600"]).pid
    if is_first:
        for _ in range(others): arrived.acquire()
        open("struck", "w").close()
    if how == "die": os._exit(1)
    if how == "sleep": time.sleep(600)
    if how == "hold the lock": ctypes.PyDLL(None).sleep(600)

class Counter:
    def reset(self): self.count = 0
    def add(self, how: str):
        self.count += 1
        act(how)
        return self.count
    def get_reward(self): return self.count

class Unseeded(Counter):
    def reset(self):
        self.count = 0
        return os.urandom(8).hex()
)py");
  }

  static Action act(const std::string& how, int others = 0) {
    return call("act", Json{{"how", how}, {"others", others}}.dump());
  }

  void expect_only_culprit_fails(const std::string& how, int others, const std::string& message) {
    at_once(others + 1, [&](int i) {
      const Observation observation = begin(i)->step(i == 0 ? act(how, others) : act(concat(i)));
      EXPECT_EQ(content(observation), i == 0 ? message : concat(i));
      EXPECT_EQ(observation.tool_errors, i == 0 ? 1 : 0);
    });
  }
};

TEST_F(ToolFailure, ACrashCostsNoOtherCall) {
  start("tools: [{python: tools.py:act}]");
  expect_only_culprit_fails("die", 100, "Error: the tool crashed or gave no valid answer");
}

TEST_F(ToolFailure, ACallThatBlocksTheInterpreterCostsNoOtherCall) {
  start("tools: [{python: tools.py:act, timeout_seconds: 1}]");
  expect_only_culprit_fails("hold the lock", 3, "Error: the tool did not answer within 1 s");
}

TEST_F(ToolFailure, AProcessInWhichACallHangsIsReplacedAndEnded) {
  start("tools: [{python: tools.py:act, timeout_seconds: 0.5}]");
  const auto session = begin();
  const std::string first = content(session->step(act("pid")));
  EXPECT_EQ(content(session->step(act("sleep"))), "Error: the tool did not answer within 0.5 s");
  EXPECT_NE(content(session->step(act("pid"))), first);
  eventually([&] { return !is_running(first); });
}

TEST_F(ToolFailure, NoProcessOutlivesTheEnvironment) {
  start("tools: [{python: tools.py:act}]");
  const std::vector<std::string> pids = {content(begin()->step(act("pid"))),
                                         content(begin()->step(act("child")))};
  for (const std::string& pid : pids) EXPECT_TRUE(is_running(pid));
  environment.reset();
  for (const std::string& pid : pids) eventually([&] { return !is_running(pid); });
}

TEST_F(ToolFailure, AStopSignalOrACancellationEndsTheWait) {
  for (const bool by_signal : {true, false}) {
    fs::remove(folder.path() / "struck");
    start("tools: [{python: tools.py:act}]");
    const StopSignal signals;
    auto waiting = std::async(std::launch::async, [&] { begin()->step(act("sleep")); });
    eventually([&] { return exists("struck"); });
    by_signal ? static_cast<void>(std::raise(SIGTERM)) : environment->cancel();
    EXPECT_REFUSED(waiting.get(), Error, by_signal ? "SIGTERM" : "cancelled");
  }
}

TEST_F(ToolFailure, AnObjectGetsItsStateBackWithoutTheCallThatCrashed) {
  start("environment: {python: tools.py:Counter, retries: 0}");
  const Action add = call("add", R"({"how": "pid"})");
  const auto culprit = begin(0);
  const auto idle = begin(1);
  for (Session* session : {culprit.get(), idle.get(), idle.get()}) session->step(add);
  EXPECT_THAT(content(culprit->step(call("add", R"({"how": "die"})"))), StartsWith("Error: "));
  EXPECT_EQ(content(idle->step(add)), "3");
  EXPECT_EQ(culprit->finish(), 1);
}

TEST_F(ToolFailure, AnEpisodeThatDoesNotReplayAlikeFailsAndDoesNotGoOnInAnotherState) {
  start("environment: {python: tools.py:Unseeded}");
  EXPECT_REFUSED(begin()->step(call("add", R"({"how": "die"})")), Error,
                 "when the episode was replayed in a new one, an answer changed");
}

TEST_F(ToolFailure, TenThousandEpisodesLeaveNothingBehind) {
  folder.write("env.py", R"py(
import os
class Large:
    def reset(self): self.state = b"x" * 20_000
    def pid(self): return os.getpid()
)py");
  start("environment: {python: env.py:Large}\ntools: [{python: tools.py:act}]");
  const Action turn = call_all({{"pid", "{}"}, {"act", R"({"how": "pid"})"}});
  std::vector<std::string> pids = contents(begin()->step(turn));
  pids.emplace_back("self");
  const auto total = [&](const std::function<int64_t(const fs::path&)>& measure) {
    int64_t sum = 0;
    for (const std::string& pid : pids) sum += measure("/proc/" + pid);
    return sum;
  };
  const auto threads = [](const fs::path& process) { return entries_in(process / "task"); };
  const auto files = [](const fs::path& process) { return entries_in(process / "fd"); };
  std::atomic<int64_t> id = 0;
  const auto run_until = [&](int64_t last) {
    at_once(8, [&](int) {
      for (int64_t next = ++id; next <= last; next = ++id) {
        const Action action = next % 10 == 0 ? turn : call("pid");
        EXPECT_EQ(contents(begin(next)->step(action)).at(0), pids[0]);
      }
    });
  };
  run_until(500);
  const std::array before = {total(threads), total(files), total(resident_kib)};
  run_until(10'000);
  eventually([&] { return total(threads) <= before[0] + 8; });
  EXPECT_EQ(total(files), before[1]);
#ifndef __SANITIZE_ADDRESS__  // The sanitizer holds freed memory back.
  EXPECT_LT(total(resident_kib), before[2] + 8192);
#endif
}

struct Misdeed {
  std::string code;
  std::string message;
};

void PrintTo(const Misdeed& misdeed, std::ostream* out) { *out << misdeed.message; }

class ProgramFailure : public EpisodeJobTest, public ::testing::WithParamInterface<Misdeed> {};

TEST_P(ProgramFailure, CostsNoOtherEpisode) {
  folder.write("game.py", R"py(
import json, os, sys, time
totals, held = {}, []
def handle(m):
    if m["type"] == "close": return totals.pop(m["episode"], None)
    text = m["message"]["content"] if m["type"] == "step" else "0"
    if not text.isdigit(): return exec(text)
    totals[m["episode"]] = totals.get(m["episode"], 0) + int(text)
    messages = [{"role": "user", "content": str(totals[m["episode"]])}]
    print(json.dumps({"episode": m["episode"], "messages": messages}), flush=True)

for line in sys.stdin:
    m = json.loads(line)
    if os.path.exists("hold"):
        held.append(m)
        if len(held) < 4: continue
        os.remove("hold")
        for m in sorted(held, key=lambda m: m["episode"]): handle(m)
    else:
        handle(m)
)py");
  const ScopedVariable key("EBB_TEST_KEY", "a secret, which no quote may show");
  const bool hangs = GetParam().message.starts_with("did not answer");
  start(concat("environment: {command: [python3, game.py, '${EBB_TEST_KEY}'], retries: 0, ",
               "timeout_seconds: ", hangs ? 1 : 10, "}"));
  std::vector<std::unique_ptr<Session>> sessions(5);
  for (int i = 0; i < 5; ++i) (sessions[i] = begin(i))->step(say(concat(i)));
  folder.write("hold", "");
  at_once(4, [&](int i) {
    if (i == 0) {
      EXPECT_REFUSED(sessions[i]->step(say(GetParam().code)), Error,
                     "environment: the program " + GetParam().message);
    } else {
      EXPECT_EQ(content(sessions[i]->step(say("10"))), concat(10 + i));
    }
  });
  for (int i = 1; i < 4; ++i) EXPECT_EQ(content(sessions[i]->step(say("10"))), concat(20 + i));
  EXPECT_EQ(content(sessions[4]->step(say("10"))), "14");
}

INSTANTIATE_TEST_SUITE_P(
    Misdeeds, ProgramFailure,
    ::testing::Values(
        Misdeed{"os.kill(os.getpid(), 9)", "was ended by a signal (Killed)"},
        Misdeed{"time.sleep(600)", "did not answer within 1 s (timeout_seconds)"},
        Misdeed{"while True: os.write(1, b'\\n' * 4096)", "did not answer within 1 s"},
        Misdeed{"while True: os.write(1, b'x' * 65536)", "wrote a line of more than 32.00 MiB"},
        Misdeed{"print('Debug', flush=True)", "wrote 'Debug', which is not a JSON object"},
        Misdeed{R"(os.write(1, b'{"episode": 0, "a": "\xff"}\n'))",
                R"(wrote '{"episode": 0, "a": "...', which is not a JSON object in UTF-8)"},
        Misdeed{R"(print('{"episode": 99}', flush=True))",
                R"(wrote '{"episode": 99}', which has no 'episode' that awaits an answer)"}));

}  // namespace
}  // namespace ebb::testing
