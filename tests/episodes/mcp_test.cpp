#include "tests/episodes/python_server.h"
#include "tests/model/hub/mock_server.h"

namespace ebb::testing {
namespace {

class Mcp : public EpisodeJobTest {
 protected:
  /// The example's server, with further tools.
  Mcp() {
    fs::copy_file(source_dir() / "examples/mcp/server.py", folder.path() / "example.py");
    folder.write("server.py", R"py(
import asyncio, os, sys, uvicorn
from example import server

arrived, everyone = [], asyncio.Event()

@server.tool()
async def meet(number: int) -> int:
    arrived.append(number)
    if len(arrived) == 50: everyone.set()
    await everyone.wait()
    return number

@server.tool()
async def act(how: str) -> str:
    if how == "hang": await asyncio.sleep(600)
    if how == "wait" and not os.path.exists("struck"):
        open("waiting", "w").close()
        await asyncio.sleep(600)
    if how == "die":
        open("struck", "w").close()
        os._exit(1)
    return how

if len(sys.argv) > 1:
    uvicorn.run(server.streamable_http_app(), port=int(sys.argv[1]), log_level="warning")
else:
    server.run()
)py");
  }

  void expect_concurrent_calls() {
    at_once(50, [&](int i) {
      EXPECT_EQ(content(begin(i)->step(call("meet", concat(R"({"number": )", i, "}")))), concat(i));
    });
  }

  void expect_multiplication() {
    const auto session = open();
    const Json tool = session->reset().tools.at(0).at("function");
    EXPECT_EQ(tool.at("name"), "multiply");
    EXPECT_EQ(tool.at("description"), "Multiplies two whole numbers.");
    EXPECT_EQ(tool.at("parameters").at("required"), Json::array({"a", "b"}));
    const Observation observation =
        session->step(call_all({{"multiply", R"({"a": 6, "b": 7})"}, {"multiply", "{}"}}));
    EXPECT_THAT(contents(observation),
                ElementsAre("42", AllOf(StartsWith("Error: "), HasSubstr("Field required"))));
    EXPECT_EQ(observation.tool_errors, 1);
  }

  std::string act(const std::string& how) {
    return content(begin()->step(call("act", Json{{"how", how}}.dump())));
  }

  /// Returns what a call that waits in the server will get.
  std::future<std::string> start_innocent_call() {
    auto innocent = std::async(std::launch::async, [this] { return act("wait"); });
    eventually([&] { return exists("waiting"); });
    return innocent;
  }
};

TEST_F(Mcp, TheExampleRuns) {
  const Job job = Job::read(source_dir() / "examples/mcp/job.yaml",
                            {"tools.0.mcp.0=" + python_with_packages()});
  environment = detail::make_environment(*job.episodes.environment);
  expect_multiplication();
}

TEST_F(Mcp, AProgramServesManyCallsAndSurvivesACrash) {
  start("tools: [{mcp: [" + python_with_packages() + ", server.py]}]");
  expect_concurrent_calls();
  auto innocent = start_innocent_call();
  EXPECT_EQ(act("die"), "Error: the tool crashed or gave no valid answer");
  EXPECT_EQ(innocent.get(), "wait");
}

TEST_F(Mcp, AServerServesManyCallsAndIsFoundAgainAfterARestart) {
  PythonServer server(folder.path() / "server.py", folder.path());
  const std::string url = "http://" + server.place() + "/mcp";
  start("tools: [{mcp: '" + url + "', timeout_seconds: 0.5}]");
  EXPECT_EQ(act("hang"), "Error: the tool did not answer within 0.5 s");
  const auto impatient = std::move(environment);

  start("tools: [{mcp: '" + url + "'}]");
  expect_multiplication();
  expect_concurrent_calls();
  auto innocent = start_innocent_call();
  folder.write("struck", "");
  server.stop();
  EXPECT_EQ(content(impatient->open({})->step(call("act"))), "Error: the tool is not available");
  server.start();
  EXPECT_EQ(innocent.get(), "wait");
}

TEST_F(Mcp, FollowsPagesAndReadsPlainJsonAndEveryKindOfContent) {
  const ScopedVariable key("EBB_TEST_KEY", "sesame-1234");
  MockServer server([](const HttpRequest& http) -> HttpReply {
    if (http.authorization != "Bearer sesame-1234") return {.status = 401, .body = "Who is it?"};
    const Json request = Json::parse(http.body);
    if (!request.contains("id")) return {.status = 202};
    const Json& params = request["params"];
    Json reply = {{"id", request["id"]}, {"result", {{"protocolVersion", "2025-03-26"}}}};
    if (request["method"] == "tools/list") {
      reply["result"] = Json::parse(params.contains("cursor")
                                        ? R"({"tools": [{"name": "second"}]})"
                                        : R"({"tools": [{"name": "first"}], "nextCursor": "2"})");
    }
    if (request["method"] == "tools/call") reply.update(params["arguments"]);
    return {.body = reply.dump()};
  });
  const std::string entry = "tools: [{mcp: '" + server.url() + "/mcp'";
  EXPECT_REFUSED(start(entry + "}]"), InputError, "/mcp: HTTP status 401: 'Who is it?'");
  EXPECT_REFUSED(start(entry + ", headers: [Bearer x]}]"), InputError, "'Name: value'");
  start(entry + ", headers: ['Authorization: Bearer ${EBB_TEST_KEY}']}]");
  const auto session = open();
  EXPECT_THAT(tool_names(session->reset()), ElementsAre("first", "second"));
  const auto answered = [&](const char* reply) {
    return content(session->step(call("first", reply)));
  };
  EXPECT_EQ(answered(R"({"result": {"content": [{"type": "text", "text": "a"},
                         {"type": "resource", "resource": {"text": "b"}}]}})"),
            "a\nb");
  EXPECT_EQ(answered(R"({"result": {"content": [], "structuredContent": {"a": 1}}})"),
            R"({"a":1})");
  EXPECT_THAT(answered(R"({"result": {"content": [{"type": "image", "data": ""}]}})"),
              StartsWith("Error: the result holds more than text"));
  EXPECT_EQ(answered(R"({"error": {"message": "sesame-1234 has expired"}})"),
            "Error: ${EBB_TEST_KEY} has expired");
  EXPECT_EQ(answered(R"({"id": "another"})"), "Error: the tool crashed or gave no valid answer");
}

}  // namespace
}  // namespace ebb::testing
