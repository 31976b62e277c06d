#include "tests/episodes/episode_job.h"

namespace ebb::testing {
namespace {

class PythonTools : public EpisodeJobTest {
 protected:
  PythonTools() {
    folder.write("tools.py", R"py(
import asyncio, sys, threading

def add(a: int, b: float = 1) -> float:
    """Adds two numbers.

    Args:
        a: The first.
        b: The second.
    """
    print("This goes to standard error.")
    return a + b

async def echo(text: str, times: int = 1):
    await asyncio.sleep(0)
    return text * times

def fail(how: str):
    if how == "exit":
        sys.exit(3)
    if how == "stop":
        next(iter([]))
    raise ValueError(object())

def table(secret, key: str):
    return {key: [secret, None, "é\ud800"]}

barrier = threading.Barrier(300)
def meet(number: int):
    barrier.wait(30)
    return number

arrived, everyone = [], asyncio.Event()
async def gather(number: int):
    arrived.append(number)
    if len(arrived) == 300:
        everyone.set()
    await everyone.wait()
    return number

second = threading.Event()
def wait_for_second():
    return second.wait(30)

def be_second():
    second.set()
    return "second"

def untyped(x):
    pass
)py");
  }

  void start_tools(const std::vector<std::string>& names) {
    start("tools: [{python: tools.py:" + join(names, "}, {python: tools.py:") + "}]");
  }
};

TEST_F(PythonTools, AreOfferedAndCalled) {
  start_tools({"add", "echo"});
  EXPECT_FALSE(environment->is_stateful());
  const auto session = open();
  const detail::Opening opening = session->reset();
  EXPECT_TRUE(opening.prompt.is_null());
  EXPECT_THAT(tool_names(opening), ElementsAre("add", "echo"));
  EXPECT_EQ(opening.tools[0], Json::parse(R"({"type": "function", "function": {
      "name": "add", "description": "Adds two numbers.",
      "parameters": {"type": "object", "properties": {
          "a": {"type": "integer", "description": "The first."},
          "b": {"type": "number", "description": "The second."}}, "required": ["a"]},
      "return": {"type": "number"}}})"));
  const Observation observation = session->step(
      call_all({{"add", R"({"a": 2, "b": 3})"}, {"echo", R"x({"text": "$(touch hacked)\n"})x"}}));
  EXPECT_EQ(observation.reply, Json::parse(R"x([
      {"role": "tool", "tool_call_id": "c0", "name": "add", "content": "5"},
      {"role": "tool", "tool_call_id": "c1", "name": "echo", "content": "$(touch hacked)\n"}])x"));
  EXPECT_FALSE(observation.done);
  EXPECT_EQ(observation.tool_errors, 0);
  EXPECT_TRUE(session->step(say("It is 5.")).done);
  EXPECT_EQ(session->finish(), 0);
}

TEST_F(PythonTools, TellThePolicyOfEachMistakeInTheSameWordsEveryTime) {
  start_tools({"add", "fail"});
  Action action = call_all({{"sub", "{}"},
                            {"add", "{}"},
                            {"add", R"({"a": 1, "c": 2})"},
                            {"add", R"({"a": "1"})"},
                            {"fail", R"({"how": "raise"})"},
                            {"fail", R"({"how": "exit"})"},
                            {"fail", R"({"how": "stop"})"},
                            {"add", R"({"a": 1})"}});
  action.unparsed_calls = {"the call is no JSON"};
  const Observation observation = begin()->step(action);
  EXPECT_THAT(contents(observation),
              ElementsAre("Error: there is no tool 'sub'. The tools are: add, fail",
                          "Error: the argument 'a' is missing",
                          "Error: there is no argument 'c'. The arguments are: a, b",
                          "Error: the argument 'a' must be of type integer",
                          "Error: ValueError: <object object>", "Error: SystemExit: 3",
                          "Error: RuntimeError: StopIteration", "2", "Error: the call is no JSON"));
  EXPECT_EQ(observation.tool_errors, 8);

  action = say("<tool_call>{");
  action.unparsed_calls = {"the call is not closed"};
  EXPECT_FALSE(begin()->step(action).done);
}

TEST_F(PythonTools, GetKwargsThatThePolicyNeitherSeesNorSets) {
  start("tools: [{python: tools.py:table, kwargs: {secret: 7}}]");
  const auto session = open();
  EXPECT_FALSE(
      session->reset().tools[0]["function"]["parameters"]["properties"].contains("secret"));
  EXPECT_EQ(content(session->step(call("table", R"({"key": "k"})"))), R"({"k": [7, null, "é?"]})");
  EXPECT_THAT(content(session->step(call("table", R"({"key": "k", "secret": 1})"))),
              StartsWith("Error: there is no argument 'secret'"));
}

TEST_F(PythonTools, RunForHundredsOfEpisodesAtOnce) {
  start_tools({"meet", "gather"});
  at_once(300, [&](int i) {
    const auto session = begin(i);
    for (const char* name : {"meet", "gather"}) {
      EXPECT_EQ(content(session->step(call(name, concat(R"({"number": )", i, "}")))), concat(i));
    }
  });
}

TEST_F(PythonTools, AnswerInTheOrderOfTheCallsWhicheverEndsFirst) {
  start_tools({"wait_for_second", "be_second"});
  EXPECT_THAT(contents(begin()->step(call_all({{"wait_for_second", "{}"}, {"be_second", "{}"}}))),
              ElementsAre("True", "second"));
}

TEST_F(PythonTools, AreNotRunInTheLastTurn) {
  start_tools({"add"});
  Action action = call("add", R"({"a": 1})");
  action.is_last = true;
  const Observation observation = begin()->step(action);
  EXPECT_TRUE(observation.reply.empty());
  EXPECT_FALSE(observation.done);
}

TEST_F(PythonTools, CutAResultThatIsTooLargeBetweenCharacters) {
  start("tools: [{python: tools.py:echo, max_observation_bytes: 201}]");
  const Observation observation =
      begin()->step(call("echo", R"({"text": "é", "times": 50000000})"));
  const std::string text = content(observation);
  EXPECT_THAT(text, StartsWith("Error: the result is over 201 bytes. It starts with:\néé"));
  EXPECT_LE(text.size(), 201U);
  EXPECT_EQ(find_invalid_utf8(text), std::string::npos);
  EXPECT_EQ(observation.tool_errors, 1);
}

TEST_F(PythonTools, ThatCannotBeLoadedAreRefusedByTheirKey) {
  const auto refused = [&](const std::string& entry, const std::string& message) {
    EXPECT_REFUSED(start("tools: [{python: tools.py:add}, " + entry + "]"), InputError, message);
  };
  refused("{python: tools.py:add}", "tools.1: its tool 'add' has the name of a tool of tools.0");
  refused("{python: tools.py:absent}", "tools.1: the file has no 'absent'");
  refused("{python: absent.py:f}", "tools.1: there is no file");
  refused("{python: tools.py:untyped}", "tools.1: the parameter 'x' of untyped has no type hint");
  refused("{python: tools.py:echo, kwargs: {x: 1}}", "tools.1: kwargs do not fit echo");
  refused("{python: tools.py:echo, interpreter: ./absent}", "tools.1: cannot run './absent'");
}

}  // namespace
}  // namespace ebb::testing
