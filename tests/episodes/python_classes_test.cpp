#include "tests/episodes/episode_job.h"

namespace ebb::testing {
namespace {

class TrlEnvironment : public EpisodeJobTest {
 protected:
  TrlEnvironment() {
    folder.write("env.py", R"py(
import sqlite3, threading

barrier = threading.Barrier(100)

class Counter:
    def __init__(self, scale=1):
        self.scale = scale

    def reset(self, target, **row):
        self.target, self.count = target, 0
        self.database = sqlite3.connect(":memory:")
        return row.get("hint")

    def step(self, by: int) -> int:
        """Counts on.

        Args:
            by: How far.
        """
        self.count = self.database.execute("select ? + ?", (self.count, by)).fetchone()[0]
        return self.count

    def meet(self):
        barrier.wait(30)

    async def get_reward(self):
        return self.scale * (self.count == self.target)

    def _private(self, untyped):
        pass

def make():
    return Counter(scale=3)

class Plain:
    pass

def meet(): pass
def double(x: int): return 2 * x
)py");
  }
};

TEST_F(TrlEnvironment, OffersItsPublicMethodsAndScoresItsState) {
  start("environment: {python: env.py:Counter, kwargs: {scale: 2}}");
  const auto session = open(0, Json::parse(R"({"target": 5, "hint": " Reach 5.",
      "prompt": [{"role": "user", "content": "Count."}]})"));
  const detail::Opening opening = session->reset();
  EXPECT_EQ(opening.prompt, Json::parse(R"([{"role": "user", "content": "Count. Reach 5."}])"));
  EXPECT_THAT(tool_names(opening), ElementsAre("meet", "step"));
  EXPECT_EQ(opening.tools[1]["function"]["parameters"]["required"], Json::array({"by"}));
  const Observation observation =
      session->step(call_all({{"step", R"({"by": 1})"}, {"step", R"({"by": 2})"}, {"step", "{}"}}));
  EXPECT_THAT(contents(observation), ElementsAre("1", "3", "Error: the argument 'by' is missing"));
  EXPECT_EQ(observation.tool_errors, 1);
  EXPECT_FALSE(observation.done);
  Action last = call("step", R"({"by": 2})");
  last.is_last = true;
  session->step(last);
  EXPECT_TRUE(session->step(say("Done.")).done);
  EXPECT_EQ(session->finish(), 2);
}

TEST_F(TrlEnvironment, KeepsEpisodesApartThatRunAtOnce) {
  start("environment: {python: env.py:make}");
  at_once(100, [&](int i) {
    const auto session = begin(i, {{"target", i}});
    EXPECT_EQ(content(session->step(call("step", concat(R"({"by": )", i, "}")))), concat(i));
    EXPECT_EQ(content(session->step(call("meet"))), "None");
    EXPECT_EQ(session->finish(), 3);
  });
}

TEST_F(TrlEnvironment, SharesATurnWithTheJobsTools) {
  start("environment: {python: env.py:Counter}\ntools: [{python: env.py:double}]");
  EXPECT_THAT(
      contents(begin(0, {{"target", 1}})
                   ->step(call_all(
                       {{"step", R"({"by": 1})"}, {"reset", "{}"}, {"double", R"({"x": 2})"}}))),
      ElementsAre("1", "Error: there is no tool 'reset'. The tools are: double, meet, step", "4"));
}

TEST_F(TrlEnvironment, IsRefusedOrFailsWithTheCause) {
  EXPECT_REFUSED(start("environment: {python: env.py:Plain}"), InputError,
                 "environment: Plain has no method 'reset'");
  EXPECT_REFUSED(start("environment: {python: env.py:Counter, kwargs: {a: 1}}"), InputError,
                 "kwargs do not fit Counter");
  EXPECT_REFUSED(start("environment: {python: env.py:Counter}\ntools: [{python: env.py:meet}]"),
                 InputError, "environment: its tool 'meet' has the name of a tool of tools.0");
  start("environment: {python: env.py:Counter}");
  EXPECT_REFUSED(begin(), Error, "missing 1 required positional argument: 'target'");
}

using OpenRlhfEnvironment = EpisodeJobTest;

TEST_F(OpenRlhfEnvironment, ExchangesRawText) {
  folder.write("agent.py", R"py(
class Scalar:
    def __init__(self, value): self.value = value
    def item(self): return self.value

class AgentInstance:
    async def reset(self, states, **kwargs):
        return {"observation": states["observation"] + "!"}

    async def step(self, states, **kwargs):
        if states["action_text"] == "nan":
            return {"rewards": float("nan")}
        right = states["action_text"] == states["label"]
        return {"rewards": Scalar(0.5 * right), "done": right, "extra_logs": {},
                "environment_feedback": "<" + states["observation_text"] + ">",
                "sampling_params": states.get("sampling_params", None)}

def tool(): pass
)py");
  start("environment: {python: agent.py:AgentInstance}");
  auto session = open(0, {{"text", "Guess"}, {"label", "7"}});
  const detail::Opening opening = session->reset();
  EXPECT_EQ(opening.prompt, "Guess!");
  EXPECT_TRUE(opening.tools.empty());
  Action action = say("3");
  action.context = "Guess!";
  action.unparsed_calls = {"it is ignored"};
  const Observation wrong = session->step(action);
  EXPECT_EQ(wrong.reply, "<Guess!>");
  EXPECT_FALSE(wrong.done);
  const Observation right = session->step(say("7"));
  EXPECT_TRUE(right.done);
  EXPECT_EQ(right.reward, 0.5);
  EXPECT_EQ(session->finish(), 0);
  session.reset();
  EXPECT_REFUSED(begin(1)->step(say("nan")), Error, "the reward nan is no finite number");
  EXPECT_REFUSED(
      start("environment: {python: agent.py:AgentInstance}\ntools: [{python: agent.py:tool}]"),
      InputError, "raw text");
}

class VerlTools : public EpisodeJobTest {
 protected:
  VerlTools() {
    folder.write("mine/tools.py", R"py(
import json, types

class Check:
    def __init__(self, config, tool_schema):
        self.config, self.tool_schema, self.name = config, tool_schema, tool_schema.function.name
        self.instances = {}

    async def create(self, instance_id=None, **kwargs):
        self.instances[instance_id] = {"truth": kwargs["create_kwargs"]["truth"], "right": False}
        return instance_id, None

    async def execute(self, instance_id, parameters, **kwargs):
        instance = self.instances[instance_id]
        instance["right"] = parameters["answer"] == instance["truth"]
        return types.SimpleNamespace(text=json.dumps([self.config, kwargs])), -0.25, {}

    async def calc_reward(self, instance_id, **kwargs):
        return 1.0 if self.instances[instance_id]["right"] else -1.0

    async def release(self, instance_id, **kwargs):
        open("released-" + self.instances.pop(instance_id)["truth"], "w").close()
)py");
  }

  static Json record(const std::string& truth) {
    Json row;
    row["extra_info"]["tools_kwargs"]["check"] = {{"create_kwargs", {{"truth", truth}}},
                                                  {"execute_kwargs", {{"strict", true}}},
                                                  {"release_kwargs", nullptr}};
    return row;
  }
};

TEST_F(VerlTools, HaveAnInstanceForEachEpisode) {
  const std::string keys =
      "tools: [{python: mine/tools.py:Check, config: {a: 1}, weight: 2, schema: {name: check}}]";
  EXPECT_TRUE(read(keys).episodes.gives_rewards);
  start(keys);
  EXPECT_TRUE(environment->is_stateful());
  auto first = begin(0, record("7"));
  const auto second = begin(1, record("8"));
  const Observation observation = first->step(call("check", R"({"answer": "7"})"));
  EXPECT_EQ(content(observation), R"([{"a": 1}, {"strict": true}])");
  EXPECT_EQ(observation.reward, -0.5);
  EXPECT_EQ(content(second->step(call("check"))), "Error: KeyError: 'answer'");
  EXPECT_EQ(first->finish(), 2);
  EXPECT_EQ(second->finish(), -2);
  first.reset();
  eventually([&] { return exists("released-7"); });
  EXPECT_FALSE(exists("released-8"));
}

TEST_F(VerlTools, AreReadFromVerlsConfigFile) {
  const ScopedVariable host("EBB_TEST_HOST", "sandbox");
  folder.write("config/tools.yaml", R"(
tools:
  - class_name: "mine.tools.Check"
    config: {type: native, url: "http://${oc.env:EBB_TEST_HOST}:${oc.env:EBB_TEST_PORT,80}", n: 1e1}
    tool_schema:
      type: "function"
      function:
        name: "check"
        parameters: {type: object, properties: {answer: {type: string, enum: ["7", y]}}}
)");
  start("tools: [{verl: config/tools.yaml}]");
  const auto session = open(0, record("7"));
  EXPECT_EQ(session->reset().tools[0]["function"]["parameters"]["properties"]["answer"]["enum"],
            Json::array({"7", "y"}));
  EXPECT_THAT(content(session->step(call("check", R"({"answer": "7"})"))),
              HasSubstr(R"({"type": "native", "url": "http://sandbox:80", "n": 10.0})"));
  EXPECT_EQ(session->finish(), 1);
}

TEST_F(VerlTools, ThatCannotBeFollowedAreRefused) {
  const auto refused = [&](const std::string& yaml, const std::string& message) {
    folder.write("tools.yaml", yaml);
    EXPECT_THAT(
        [&] { start("tools: [{verl: tools.yaml}]"); },
        ::testing::ThrowsMessage<InputError>(AllOf(StartsWith("tools.0: "), HasSubstr(message))));
  };
  refused("[", "tools.yaml: ");
  refused("a: 1", "expected a list under 'tools'");
  refused("tools: &loop [*loop]", "too large or too deep");
  refused("tools: [{class_name: a.B, config: {type: mcp}}]", "only tools of the type native");
  refused("tools: [{class_name: a.B, config: {x: '${other.key}'}}]", "the only interpolation");
  refused("tools: [{class_name: absent.B}]", "No module named 'absent'");
}

}  // namespace
}  // namespace ebb::testing
