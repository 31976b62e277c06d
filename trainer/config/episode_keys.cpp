#include "trainer/config/episode_keys.h"

#include <algorithm>

#include "core/text.h"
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

/// `key` is the one that names the file.
void read_python(Section& in, const std::string& key, PythonOptions python,
                 SourceSettings& source) {
  source.kind = key == "verl" ? Kind::kVerlConfig : Kind::kPython;
  source.program.python = std::move(python);
  source.program.command = read_interpreter(in);
  read_process(in, key, source);
}

void require_one_kind(const Section& in, const std::vector<std::string>& keys) {
  if (std::ranges::count_if(keys, [&](const std::string& key) { return in.has(key); }) != 1) {
    in.refuse("expected just one of " + join(keys));
  }
}

std::vector<std::string> read_words(Section& in, const std::string& key) {
  std::vector<std::string> words;
  in.read_secret_list(key, words);
  if (in.has(key) && words.empty()) in.refuse(key + ": the list is empty");
  return words;
}

void read_connections(Section& in, SourceSettings& source) {
  in.read_secret_list("headers", source.headers);
  in.read("concurrency", source.concurrency, {.least = 1, .most = 16384});
}

/// A saved job may be read without its variables, which hides whether the value is a URL. So both
/// kinds have the same keys.
void read_mcp(Section& in, const std::vector<std::string>& words, SourceSettings& tool) {
  if (words.size() == 1 && is_http_url(words[0])) {
    tool.kind = Kind::kMcpServer;
    tool.url = words[0];
  } else {
    tool.kind = Kind::kMcpProgram;
    tool.program.command = words;
  }
  read_process(in, "mcp", tool);
  read_connections(in, tool);
}

void read_openenv(Section& in, const std::string& url, SourceSettings& environment) {
  environment.kind = Kind::kOpenEnv;
  environment.url = url;
  in.read("action_field", environment.action_field);
  in.read("observation_field", environment.observation_field);
  in.read_object("kwargs", environment.reset_arguments);
  read_patience(in, environment.program);
  in.read("start_seconds", environment.start_seconds, kTimeout);
  read_connections(in, environment);
}

SourceSettings read_tool(Section& in) {
  SourceSettings tool{.key = in.name(), .program = {.retries = 0}};
  std::optional<std::string> python;
  std::optional<std::string> verl;
  in.read("python", python);
  in.read("verl", verl);
  const std::vector<std::string> mcp = read_words(in, "mcp");
  require_one_kind(in, {"python", "verl", "mcp"});
  if (!mcp.empty()) read_mcp(in, mcp, tool);
  if (python) {
    read_python(in, "python",
                split_python_target(in, *python,
                                    "a file and a function or a class, as in tools.py:calculator"),
                tool);
    in.read_object("kwargs", tool.program.python->kwargs);
    in.read_object("config", tool.config);
    in.read_object("schema", tool.schema);
  }
  if (verl) read_python(in, "verl", {.file = *verl}, tool);
  if (python || verl) in.read("weight", tool.weight, kScore);
  read_observation_limit(in, tool);
  return tool;
}

/// Whether the entry is known to be a tool in verl's form whose rewards count.
bool gives_rewards(const SourceSettings& tool) {
  if (tool.weight) return *tool.weight != 0;
  return tool.kind == Kind::kVerlConfig || !tool.config.is_null() || !tool.schema.is_null();
}

SourceSettings read_environment(Section& in) {
  SourceSettings environment{.key = in.name()};
  std::optional<std::string> python;
  in.read("python", python);
  environment.program.command = read_words(in, "command");
  std::optional<std::string> openenv;
  in.read_secret("openenv", openenv);
  require_one_kind(in, {"command", "python", "openenv"});
  if (openenv) read_openenv(in, *openenv, environment);
  if (in.has("command")) read_process(in, "command", environment);
  if (python) {
    read_python(in, "python",
                split_python_target(in, *python, "a file and a class, as in env.py:Game"),
                environment);
    in.read_word("form", environment.program.python->form, {"auto", "trl", "openrlhf"});
    in.read_object("kwargs", environment.program.python->kwargs);
  }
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

void read_tools_and_environment(Section& root, EpisodeJob& episodes) {
  EnvironmentSettings settings;
  root.list("tools", [&](Section& in) { settings.tools.push_back(read_tool(in)); });
  root.section("environment", [&](Section& in) {
    if (!root.has("environment")) return;
    settings.environment = read_environment(in);
    in.read("on_error", episodes.on_error, kScore);
  });
  episodes.has_tools = !settings.tools.empty();
  episodes.gives_rewards =
      settings.environment || std::ranges::any_of(settings.tools, gives_rewards);
  if (episodes.has_tools || settings.environment) {
    episodes.environment = std::make_shared<EnvironmentSettings>(std::move(settings));
  }
}

void read_episodes(Section& root, EpisodeJob& episodes) {
  read_tools_and_environment(root, episodes);
  episodes.gives_rewards |= root.has("agent");
  root.section("agent", [&](Section& in) {
    if (!root.has("agent")) return;
    if (episodes.environment) {
      in.refuse("an agent runs its own tools, so the job can have neither tools nor environment");
    }
    episodes.agent = std::make_shared<AgentSettings>(AgentSettings{read_agent(in)});
    in.read("host", episodes.endpoint_host);
    in.read("on_error", episodes.on_error, kScore);
  });
}

}  // namespace ebb::detail
