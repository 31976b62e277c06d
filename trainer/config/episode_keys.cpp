#include "trainer/config/episode_keys.h"

#include "episodes/environments/source_settings.h"
#include "trainer/config/program_keys.h"

namespace ebb::detail {
namespace {

using Kind = SourceSettings::Kind;

/// An agent's timeout covers a whole episode.
constexpr double kAgentTimeoutSeconds = 1800;

void read_process(Section& in, const std::string& key, SourceSettings& source) {
  read_program_keys(in, key, source.program);
  in.read("start_seconds", source.start_seconds, kTimeout);
}

void read_observation_limit(Section& in, SourceSettings& source) {
  std::optional<int64_t> bytes = source.max_observation_bytes;
  in.read_bytes("max_observation_bytes", bytes);
  if (*bytes < 128 || *bytes > int64_t{4} << 20) {
    in.refuse("max_observation_bytes: expected a size from 128 bytes to 4MiB");
  }
  source.max_observation_bytes = *bytes;
}

void read_python(Section& in, const std::string& target, const std::string& expected,
                 SourceSettings& source) {
  source.kind = Kind::kPython;
  source.program.python = split_python_target(in, target, expected);
  in.read_object("kwargs", source.program.python->kwargs);
  source.program.command = read_interpreter(in);
  read_process(in, "python", source);
}

SourceSettings read_tool(Section& in) {
  SourceSettings tool{.key = in.name(), .program = {.retries = 0}};
  std::optional<std::string> python;
  in.read("python", python);
  if (!python) in.refuse("expected python");
  read_python(in, *python, "a file and a function, as in tools.py:calculator", tool);
  read_observation_limit(in, tool);
  return tool;
}

SourceSettings read_environment(Section& in) {
  SourceSettings environment{.key = in.name()};
  in.read_secret_list("command", environment.program.command);
  if (environment.program.command.empty()) in.refuse("expected command");
  read_process(in, "command", environment);
  read_observation_limit(in, environment);
  return environment;
}

SourceSettings read_agent(Section& in) {
  SourceSettings agent{.key = in.name(), .program = {.timeout_seconds = kAgentTimeoutSeconds}};
  in.read_secret_list("command", agent.program.command);
  if (agent.program.command.empty()) in.refuse("expected a command, as in [python3, agent.py]");
  read_process(in, "command", agent);
  return agent;
}

}  // namespace

void read_episodes(Section& root, EpisodeJob& episodes) {
  EnvironmentSettings settings;
  root.list("tools", [&](Section& in) { settings.tools.push_back(read_tool(in)); });
  root.section("environment", [&](Section& in) {
    if (!root.has("environment")) return;
    settings.environment = read_environment(in);
    in.read("on_error", episodes.on_error, kScore);
  });
  episodes.has_tools = !settings.tools.empty();
  episodes.gives_rewards = settings.environment || root.has("agent");
  if (episodes.has_tools || settings.environment) {
    episodes.environment = std::make_shared<EnvironmentSettings>(std::move(settings));
  }
  root.section("agent", [&](Section& in) {
    if (!root.has("agent")) return;
    if (episodes.environment) {
      in.refuse("an agent runs its own tools, so the job can have neither tools nor environment");
    }
    episodes.agent = std::make_shared<AgentSettings>(AgentSettings{read_agent(in)});
    in.read("on_error", episodes.on_error, kScore);
  });
}

}  // namespace ebb::detail
