#include "tests/episodes/episode_job.h"
#include "trainer/checkpoint/same_command.h"
#include "trainer/checkpoint/same_job.h"

namespace ebb::testing {
namespace {

using ::testing::Key;
using ::testing::Not;

const std::string kTools =
    "tools: [{python: tools.py:f}, {python: tools.py:C, config: {a: 1}}, {verl: tools.yaml},\n"
    "  {mcp: [python3, server.py]}, {mcp: 'http://localhost:1/mcp', headers: ['A: b']}]\n";
const std::vector<std::string> kEveryKind = {
    kTools + "environment: {command: [python3, game.py]}", "environment: {python: env.py:Game}",
    "environment: {openenv: 'ws://localhost:1'}", "agent: {command: [python3, agent.py]}"};

class EpisodeKeys : public EpisodeJobTest {
 protected:
  Job read_in_run(const std::string& keys) const {
    return read(keys, {"output_dir=" + (folder.path() / "run").string()});
  }

  void save(const std::string& keys) const {
    folder.write("run/metrics.jsonl", "");
    folder.write("run/job.yaml", read_in_run(keys).record.yaml);
  }

  Job saved() const { return Job::read(folder.path() / "run/job.yaml"); }
  void resume(const std::string& keys) const { require_same_job(read_in_run(keys), saved()); }
};

TEST_F(EpisodeKeys, SayWhatTheJobHas) {
  EXPECT_FALSE(read("").episodes.enabled());
  EXPECT_FALSE(read("tools: []\nenvironment: null").episodes.enabled());
  const EpisodeJob tools = read("tools: [{python: a.py:f}]").episodes;
  EXPECT_TRUE(tools.enabled() && tools.has_tools && !tools.gives_rewards && !tools.on_error);
  EXPECT_TRUE(read("tools: [{verl: a.yaml}]").episodes.gives_rewards);
  EXPECT_FALSE(read("tools: [{verl: a.yaml, weight: 0}]").episodes.gives_rewards);
  for (const std::string key : {"environment", "agent"}) {
    const EpisodeJob job = read(key + ": {command: [a], on_error: -1}").episodes;
    EXPECT_TRUE(job.gives_rewards && !job.has_tools && job.on_error == -1);
    EXPECT_EQ(job.agent != nullptr, key == "agent");
  }
}

TEST_F(EpisodeKeys, AreRefusedWithTheirPlace) {
  const auto refused = [&](const std::string& keys, const std::string& message) {
    EXPECT_REFUSED(read(keys), InputError, "mine.yaml:4: " + message);
  };
  refused("tools: [{}]", "tools.0: expected just one of python, verl, mcp");
  refused("tools: [{python: a.py}]", "tools.0: python: expected a file and a function");
  refused("tools: [{mcp: []}]", "tools.0: mcp: the list is empty");
  refused("tools: [{mcp: a, max_observation_bytes: 1}]", "tools.0: max_observation_bytes");
  refused("environment: {command: [a], python: a.py:B}", "environment: expected just one of");
  refused("environment: {command: [a], timeout: 1}", "environment.timeout: unknown key");
  refused("agent: {}", "agent: expected a command");
  refused("agent: {command: [a]}\ntools: [{mcp: a}]", "agent: an agent runs its own tools");
}

TEST_F(EpisodeKeys, AreAllInTheManual) {
  const std::string manual = read_file(source_dir() / "docs/jobs.md");
  for (const std::string& keys : kEveryKind) {
    for (const std::string& key : read(keys).record.keys) {
      if (key.starts_with("tools") || key.starts_with("environment") || key.starts_with("agent")) {
        EXPECT_THAT(manual, HasSubstr("`" + key.substr(key.rfind('.') + 1) + "`"));
      }
    }
  }
}

TEST_F(EpisodeKeys, AreSavedSoThatOnlyTheSameKindResumes) {
  std::vector<std::string> jobs = kEveryKind;
  jobs.emplace_back("");
  for (const std::string& before : jobs) {
    save(before);
    EXPECT_EQ(saved().record.values, read_in_run(before).record.values);
    for (const std::string& now : jobs) {
      if (now == before) {
        resume(now);
      } else {
        EXPECT_REFUSED(resume(now), InputError, "holds another job") << before << "\n" << now;
      }
    }
  }
}

TEST_F(EpisodeKeys, MayBeAbsentFromAJobThatAnEarlierReleaseSaved) {
  save("");
  std::string yaml = read_file(folder.path() / "run/job.yaml");
  for (const std::string key : {"\ntools:", "\nenvironment:", "\nagent:"}) {
    yaml.erase(yaml.find(key), key.size());
  }
  folder.write("run/job.yaml", yaml);
  EXPECT_NO_THROW(resume(""));
}

TEST_F(EpisodeKeys, LetFilesAndServersMoveButNotChange) {
  for (const char* file : {"moved/server.py", "moved/tools.py", "moved/tools.yaml"}) {
    folder.write(file, "same");
  }
  save(
      "tools: [{mcp: [python3, server.py, -a]}, {mcp: 'http://localhost:1/mcp'},\n"
      "  {python: tools.py:f}, {verl: tools.yaml}]\nenvironment: {openenv: 'ws://localhost:2'}");
  const std::string moved =
      "tools: [{mcp: [python, moved/server.py, -a], workers: 2, start_seconds: 5},\n"
      "  {mcp: 'http://localhost:3/mcp', headers: ['A: b']}, {python: moved/tools.py:f},\n"
      "  {verl: moved/tools.yaml}]\nenvironment: {openenv: 'ws://localhost:4', on_error: 0}";
  resume(moved);
  const auto with = [&](const std::string& old_text, const std::string& text) {
    return std::string(moved).replace(moved.find(old_text), old_text.size(), text);
  };
  EXPECT_REFUSED(resume(with("-a", "-b")), InputError, "tools.0.mcp");
  EXPECT_REFUSED(resume(with("py:f", "py:g")), InputError, "tools.2.python");
  EXPECT_REFUSED(resume(with("tools.yaml", "other.yaml")), InputError, "tools.3.verl");
  EXPECT_REFUSED(resume(with("on_error: 0", "kwargs: {a: 1}")), InputError, "environment.kwargs");
  EXPECT_THAT(detail::program_files(read(moved)),
              ElementsAre(Key("tools.0.mcp 1.0"), Key("tools.2.python"), Key("tools.3.verl")));
}

TEST_F(EpisodeKeys, KeepSecretsOutOfTheSavedJob) {
  {
    const ScopedVariable url("EBB_TEST_URL", "http://localhost:1/open-sesame");
    save(
        "tools: [{mcp: '${EBB_TEST_URL}', headers: ['A: ${EBB_TEST_URL}']},\n"
        "  {mcp: [a, '${EBB_TEST_URL}']}]\nenvironment: {openenv: '${EBB_TEST_URL}'}");
  }
  EXPECT_THAT(read_file(folder.path() / "run/job.yaml"), Not(HasSubstr("sesame")));
  EXPECT_TRUE(saved().episodes.has_tools);
}

}  // namespace
}  // namespace ebb::testing
