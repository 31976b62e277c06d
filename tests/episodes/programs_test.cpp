#include "tests/episodes/episode_job.h"

namespace ebb::testing {
namespace {

class EnvironmentProgram : public EpisodeJobTest {
 protected:
  /// Starts a program that runs `body` for each line, which it has as `m`.
  void start_program(const std::string& body, const std::string& keys = "",
                     const std::string& tools = "") {
    folder.write("game.py",
                 "import json, os, sys, time\nheld = []\n"
                 "def answer(m, **fields):\n"
                 "  print(json.dumps({'episode': m['episode'], **fields}), flush=True)\n"
                 "def user(text): return [{'role': 'user', 'content': text}]\n"
                 "for line in sys.stdin:\n  m = json.loads(line)\n" +
                     body);
    start("environment: {command: [python3, game.py], " + keys + "}\n" + tools);
  }
};

TEST_F(EnvironmentProgram, GetsTheLinesOfTheProtocol) {
  start_program(R"(
  with open('lines', 'a') as log: log.write(line.lstrip())
  if m['type'] == 'reset':
    answer(m, messages=user('Guess.'), tools=[{'type': 'function', 'function': {'name': 'peek'}}])
  if m['type'] == 'step':
    answer(m, messages=user('Right.'), reward=0.5, done=True)
)");
  EXPECT_TRUE(environment->is_stateful());
  auto session = open(7, {{"secret", 3}});
  const detail::Opening opening = session->reset();
  EXPECT_EQ(opening.prompt, Json::parse(R"([{"role": "user", "content": "Guess."}])"));
  EXPECT_THAT(tool_names(opening), ElementsAre("peek"));
  const Observation observation = session->step(say("3"));
  EXPECT_EQ(content(observation), "Right.");
  EXPECT_EQ(observation.reward, 0.5);
  EXPECT_TRUE(observation.done);
  session.reset();
  environment.reset();
  EXPECT_EQ(read_file(folder.path() / "lines"),
            R"({"episode":7,"type":"reset","record":{"secret":3}}
{"episode":7,"type":"step","message":{"role":"assistant","content":"3"}}
{"episode":7,"type":"close"}
)");
}

TEST_F(EnvironmentProgram, MayAnswerInAnyOrder) {
  start_program(R"(
  if m['type'] == 'reset': answer(m)
  if m['type'] == 'step': held.append(m)
  if len(held) == 500:
    while held: answer(held[-1], messages=user(held.pop()['message']['content']))
)");
  at_once(500, [&](int i) { EXPECT_EQ(content(begin(i)->step(say(concat(i)))), concat(i)); });
}

TEST_F(EnvironmentProgram, HasTheWholeTimeoutForEachLineOfItsQueue) {
  start_program(R"(
  if m['type'] == 'reset':
    time.sleep(0.05)
    answer(m, messages=user(str(os.getpid())))
)",
                "timeout_seconds: 1, retries: 0");
  const Json first = open()->reset().prompt;
  at_once(40, [&](int i) { EXPECT_EQ(open(i + 1)->reset().prompt, first); });
}

TEST_F(EnvironmentProgram, GetsOnlyTheTurnsAndCallsThatAreNotForTheJobsTools) {
  folder.write("tools.py", "def double(x: int): return 2 * x");
  start_program(R"(
  if m['type'] == 'reset': answer(m)
  if m['type'] == 'step':
    calls = m['message'].get('tool_calls', [])
    answer(m, reward=1, messages=user('Go on.') + [
        {'role': 'tool', 'tool_call_id': c['id'], 'content': c['function']['name']} for c in calls])
)",
                "", "tools: [{python: tools.py:double}]");
  const auto session = begin();
  const Observation own = session->step(call("double", R"({"x": 2})"));
  EXPECT_EQ(content(own), "4");
  EXPECT_EQ(own.reward, 0);
  const Observation mixed =
      session->step(call_all({{"move", "{}"}, {"double", R"({"x": 3})"}, {"look", "{}"}}));
  EXPECT_THAT(contents(mixed), ElementsAre("move", "6", "look", "Go on."));
  EXPECT_EQ(mixed.reward, 1);
  const Observation plain = session->step(say("Hello."));
  EXPECT_EQ(content(plain), "Go on.");
  EXPECT_FALSE(plain.done);
  Action malformed = say("<tool_call>");
  malformed.unparsed_calls = {"it is not closed"};
  EXPECT_EQ(content(session->step(malformed)), "Error: it is not closed");
}

TEST_F(EnvironmentProgram, FailsAnEpisodeWithAnAnswerThatBreaksTheProtocol) {
  start_program(R"(
  if m['type'] == 'reset': answer(m, **m['record'])
  if m['type'] == 'step': answer(m, **json.loads(m['message']['content']))
)",
                "max_observation_bytes: 1KiB");
  const auto fails = [&](const Json& answer, const std::string& message) {
    EXPECT_REFUSED(begin()->step(say(answer.dump())), Error, "environment: " + message);
  };
  fails({{"error", "no such move"}}, "no such move");
  fails({{"reward", "1"}}, "the reward '\"1\"' is no finite number");
  fails({{"done", 1}}, "expected true or false for 'done'");
  fails({{"messages", {"Hello."}}}, "expected a list of messages");
  fails({{"messages", {{{"role", "user"}, {"content", std::string(2000, 'x')}}}}},
        "an observation has 2030 bytes, and max_observation_bytes is 1024");
  EXPECT_REFUSED(begin(0, {{"tools", {{{"name", "f"}}}}}), Error, "expected a list of tools");
}

TEST_F(EnvironmentProgram, ThatDoesNotStartIsRefused) {
  const auto refused = [&](const std::string& keys, const std::string& message) {
    EXPECT_REFUSED(start("environment: {" + keys + "}"), InputError, "environment: " + message);
  };
  refused("command: [./absent]", "cannot run './absent'");
  refused("command: [sh, -c, exit 3]", "the program exited with status 3");
  refused("command: [sh, -c, echo Welcome; sleep 60]", "the program wrote 'Welcome'");
  refused("command: [sleep, 60], start_seconds: 0.1", "the program did not read its input");
}

class Agent : public EpisodeJobTest {
 protected:
  void start_program(const std::string& body) {
    folder.write("agent.py",
                 "import json, os, sys\nheld = []\n"
                 "def answer(m, **fields):\n"
                 "  print(json.dumps({'episode': m['episode'], **fields}), flush=True)\n"
                 "for line in sys.stdin:\n  m = json.loads(line)\n" +
                     body);
    agent = detail::start_agent(*read("agent: {command: [python3, agent.py]}").episodes.agent);
  }

  double run(int64_t id, const Json& record,
             const std::function<std::string()>& on_restart = nullptr) {
    return agent->run({.id = id, .record = record, .label = 4, .prompt = "2 + 2"},
                      {"http://localhost:1/v1", "key", "policy", on_restart});
  }

  std::unique_ptr<detail::AgentProgram> agent;
};

TEST_F(Agent, IsHandedAnEpisodeAndAnswersWithItsReward) {
  start_program("  with open('line', 'w') as log: log.write(line)\n  answer(m, **m['record'])");
  EXPECT_EQ(run(3, {{"reward", 0.25}}), 0.25);
  EXPECT_EQ(read_json_file(folder.path() / "line"), Json::parse(R"({
      "episode": 3, "record": {"reward": 0.25}, "prompt": "2 + 2", "label": 4,
      "base_url": "http://localhost:1/v1", "api_key": "key", "model": "policy"})"));
  EXPECT_REFUSED(run(4, {{"error", "no sandbox"}}), Error, "agent: no sandbox");
  EXPECT_REFUSED(run(5, {{"score", 1}}), Error, "neither 'reward' nor 'error'");
}

TEST_F(Agent, GetsTheEpisodesAgainThatAnotherHasCrashed) {
  start_program(R"(
  if not os.path.exists('crashed'):
    held.append(m)
    if len(held) < 4: continue
    open('crashed', 'w').close()
    os._exit(9)
  if m['episode'] == 0: os._exit(9)
  answer(m, reward=m['episode'] + int(m['api_key']))
)");
  at_once(4, [&](int i) {
    int restarts = 0;
    const auto count = [&] { return concat(10 * ++restarts); };
    if (i == 0) {
      EXPECT_REFUSED(run(i, {}, count), Error, "agent: the program exited with status 9");
    } else {
      EXPECT_EQ(run(i, {}, count), i + 10);
    }
    EXPECT_EQ(restarts, i == 0 ? 2 : 1);
  });
}

TEST_F(Agent, StopsWaitingWhenItIsCancelled) {
  start_program("  open('asked', 'w').close()");
  auto waiting = std::async(std::launch::async, [&] { return run(0, {}); });
  eventually([&] { return exists("asked"); });
  agent->cancel();
  EXPECT_REFUSED(waiting.get(), Error, "cancelled");
  EXPECT_REFUSED(run(1, {}), Error, "cancelled");
}

}  // namespace
}  // namespace ebb::testing
