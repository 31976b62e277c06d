#include "tests/episodes/python_server.h"

namespace ebb::testing {
namespace {

class OpenEnv : public EpisodeJobTest {
 protected:
  static void SetUpTestSuite() {
    server.emplace(source_dir() / "tests/episodes/openenv_servers.py",
                   server_folder.emplace().path());
  }

  static void TearDownTestSuite() {
    server.reset();
    server_folder.reset();
  }

  void connect(const std::string& path, const std::string& keys = "") {
    start("environment: {openenv: 'ws://" + server->place() + path + "', " + keys + "}");
  }

  static Action move(int by, const std::string& how = "") {
    return call("step", Json{{"by", by}, {"how", how}}.dump());
  }

  static inline std::optional<TempDir> server_folder;
  static inline std::optional<PythonServer> server;
};

TEST_F(OpenEnv, TheExampleIsPlayedInText) {
  connect("/example/ws");
  const auto session = open(0, {{"prompt", "Play."}, {"seed", 0}});
  const detail::Opening opening = session->reset();
  EXPECT_EQ(opening.prompt, Json::parse(R"([{"role": "user",
      "content": "Play.\n\nGuess my number, from 1 to 16. Answer with a number alone."}])"));
  EXPECT_TRUE(opening.tools.empty());
  // Python's generator gives 13 for the seed 0.
  EXPECT_EQ(session->step(say("8")).reply,
            Json::parse(R"([{"role": "user", "content": "Higher."}])"));
  const Observation last = session->step(say("I say 13."));
  EXPECT_TRUE(last.done);
  EXPECT_EQ(last.reward, 1);
}

TEST_F(OpenEnv, AnActionWithSeveralFieldsIsATool) {
  connect("/walk", "kwargs: {goal: 7}");
  const auto session = open(5, {{"start", 4}});
  const detail::Opening opening = session->reset();
  EXPECT_EQ(opening.prompt[0]["content"], R"({"position":4,"note":"seed 5"})");
  EXPECT_THAT(tool_names(opening), ElementsAre("step"));
  EXPECT_FALSE(opening.tools[0]["function"]["parameters"]["properties"].contains("metadata"));
  EXPECT_EQ(content(session->step(call("step"))),
            R"(Error: Invalid message; ["by"]: Field required)");
  EXPECT_EQ(content(session->step(move(1, "raise"))), "Error: the way is blocked");
  const Observation last =
      session->step(call_all({{"step", R"({"by": 3})"}, {"step", R"({"by": 1})"}}));
  EXPECT_THAT(contents(last),
              ElementsAre(R"({"position":7,"note":""})", "Error: the episode has ended"));
  EXPECT_TRUE(last.done);
  EXPECT_EQ(last.reward, 1);
}

TEST_F(OpenEnv, TheJobCanNameTheFields) {
  connect("/walk", "action_field: by, observation_field: position");
  auto session = begin();
  EXPECT_EQ(content(session->step(say("3"))), "3");
  EXPECT_EQ(session->step(say("north")).tool_errors, 1);
  session.reset();
  EXPECT_REFUSED(connect("/walk", "action_field: x"), InputError,
                 "environment: action_field: an action has no field 'x'");
  EXPECT_REFUSED(connect("/absent"), InputError, "/absent/schema: HTTP status 404");
}

TEST_F(OpenEnv, OffersTheToolsOfAnMcpEnvironment) {
  connect("/notes");
  const auto session = open();
  const detail::Opening opening = session->reset();
  EXPECT_THAT(tool_names(opening), ElementsAre("note"));
  EXPECT_EQ(opening.tools[0]["function"]["parameters"]["required"], Json::array({"text"}));
  const Observation observation = session->step(
      call_all({{"note", R"({"text": "a"})"}, {"note", "{}"}, {"note", R"({"text": "b"})"}}));
  EXPECT_THAT(contents(observation), ElementsAre("a", StartsWith("Error: "), "a b"));
  EXPECT_TRUE(session->step(say("Done.")).done);
}

TEST_F(OpenEnv, RunsEpisodesAtOnceAndWaitsWhileTheServerIsFull) {
  for (const bool is_small : {false, true}) {
    connect(is_small ? "/small" : "/walk", "observation_field: position");
    at_once(50, [&](int i) {
      EXPECT_EQ(content(begin(i, {{"start", i}})->step(move(1, is_small ? "" : "meet"))),
                concat(i + 1));
    });
  }
}

TEST_F(OpenEnv, IsReachedThroughTlsWithACertificateThatIsTrusted) {
  const fs::path proxy = folder.write("proxy.py", R"py(
import asyncio, ssl, subprocess, sys
subprocess.run("openssl req -x509 -newkey ed25519 -nodes -keyout key.pem -out trusted.pem -subj /CN=a"
               " -addext subjectAltName=IP:127.0.0.1".split(), check=True, capture_output=True)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("trusted.pem", "key.pem")

async def copy(reader, writer):
    while data := await reader.read(4096): writer.write(data)
    writer.close()

async def relay(reader, writer):
    answers, requests = await asyncio.open_connection(*open("target").read().split(":"))
    await asyncio.gather(copy(reader, requests), copy(answers, writer), return_exceptions=True)

async def main():
    await (await asyncio.start_server(relay, "127.0.0.1", sys.argv[1], ssl=tls)).serve_forever()
asyncio.run(main())
)py");
  folder.write("target", server->place());
  const PythonServer tls(proxy, folder.path());
  const std::string keys = "environment: {openenv: 'wss://" + tls.place() + "/walk'}";
  EXPECT_REFUSED(start(keys), InputError, "certificate");
  const ScopedVariable bundle("CURL_CA_BUNDLE", folder.path() / "trusted.pem");
  start(keys);
  EXPECT_THAT(content(begin()->step(move(2))), HasSubstr(R"("position":2)"));
}

TEST_F(OpenEnv, ReplaysAnEpisodeWhoseConnectionBroke) {
  connect("/walk", "observation_field: position, retries: 0");
  const auto session = begin();
  session->step(move(2));
  EXPECT_EQ(content(session->step(move(3, "hang up"))), "5");
  EXPECT_TRUE(fs::exists(server_folder->path() / "hung_up"));
}

TEST_F(OpenEnv, AStepThatHangsFailsOnlyItsEpisode) {
  connect("/walk", "observation_field: position, timeout_seconds: 1, retries: 0");
  const auto idle = begin(1);
  EXPECT_REFUSED(begin()->step(move(1, "hang")), Error,
                 "environment: the server did not answer within 1 s");
  EXPECT_EQ(content(idle->step(move(2))), "2");
}

}  // namespace
}  // namespace ebb::testing
