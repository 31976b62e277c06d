// Drives tools, environments and agents from a job file, as the trainer does.
#pragma once

#include <future>

#include "episodes/agent_program.h"
#include "tests/support/files.h"
#include "trainer/config/job.h"

namespace ebb::testing {

using detail::Action;
using detail::Observation;
using detail::Session;
using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::StartsWith;

/// A turn without calls.
inline Action say(const std::string& text) {
  return {.message = {{"role", "assistant"}, {"content", text}}, .text = text};
}

/// A turn with these calls, each a name and its arguments in JSON. Their ids are c0, c1 and so on.
inline Action call_all(const std::vector<std::pair<std::string, std::string>>& calls) {
  Action action = say("");
  for (const auto& [name, arguments] : calls) {
    Json& made = action.message["tool_calls"];
    made.push_back({{"id", concat("c", made.size())},
                    {"type", "function"},
                    {"function", {{"name", name}, {"arguments", Json::parse(arguments)}}}});
  }
  return action;
}

inline Action call(const std::string& name, const std::string& arguments = "{}") {
  return call_all({{name, arguments}});
}

inline std::vector<std::string> contents(const Observation& observation) {
  std::vector<std::string> texts;
  for (const Json& message : observation.reply) texts.push_back(message.at("content"));
  return texts;
}

/// The content of an observation's only message.
inline std::string content(const Observation& observation) { return join(contents(observation)); }

inline std::vector<std::string> tool_names(const detail::Opening& opening) {
  std::vector<std::string> names;
  for (const Json& tool : opening.tools) names.push_back(tool.at("function").at("name"));
  return names;
}

/// Runs `work(i)` for each i below `count`, each on a thread of its own.
inline void at_once(int count, const std::function<void(int)>& work) {
  std::vector<std::future<void>> threads(count);
  for (int i = 0; i < count; ++i) threads[i] = std::async(std::launch::async, work, i);
  for (std::future<void>& thread : threads) thread.get();
}

class EpisodeJobTest : public ::testing::Test {
 protected:
  /// Reads a job that has these keys beside the least that any job needs.
  Job read(const std::string& keys, const std::vector<std::string>& overrides = {}) const {
    return Job::read(folder.write("mine.yaml",
                                  "models: {policy: {path: a/b}}\ndata: {train: p.jsonl}\n"
                                  "rewards: [{rule: length, target: 1}]\n" +
                                      keys),
                     overrides);
  }

  void start(const std::string& keys) {
    environment.reset();
    environment = detail::make_environment(*read(keys).episodes.environment);
  }

  std::unique_ptr<Session> open(int64_t id = 0, const Json& record = Json::object()) const {
    return environment->open({.id = id,
                              .record = record,
                              .label = record.value("label", Json()),
                              .prompt = record.value("prompt", Json()),
                              .prompt_text = record.value("text", "")});
  }

  /// Opens an episode and resets it.
  std::unique_ptr<Session> begin(int64_t id = 0, const Json& record = Json::object()) const {
    std::unique_ptr<Session> session = open(id, record);
    session->reset();
    return session;
  }

  bool exists(const std::string& file) const { return fs::exists(folder.path() / file); }

  /// Waits until `holds()`, and fails the test if that takes 30 seconds.
  static void eventually(const std::function<bool()>& holds) {
    for (int i = 0; i < 6000 && !holds(); ++i) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    EXPECT_TRUE(holds());
  }

  TempDir folder;
  std::unique_ptr<detail::Environment> environment;
};

}  // namespace ebb::testing
