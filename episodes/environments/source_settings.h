// The values of a job's `tools`, `environment` and `agent`. docs/jobs.md describes their keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rewards/text_reward_options.h"

namespace ebb::detail {

/// An entry of `tools`, the `environment` or the `agent`.
struct SourceSettings {
  enum class Kind { kCommand, kPython, kVerlConfig, kMcpProgram, kMcpServer, kOpenEnv };

  Kind kind = Kind::kCommand;
  std::string key;  ///< Its dotted key in the job, such as "tools.0".
  /// For verl's tool config, `program.python->file` is that file.
  /// Here `retries` counts the further attempts of one call that has itself crashed or hung.
  ProgramOptions program;
  double start_seconds = 120;
  int64_t max_observation_bytes = int64_t{256} << 10;

  Json config;                   ///< Of a tool in verl's form. It may be null.
  Json schema;                   ///< Likewise.
  std::optional<double> weight;  ///< The factor of such a tool's rewards.

  std::string url;  ///< Of a server, which keeps its timeout and retries in `program`.
  std::vector<std::string> headers;  ///< Each is "Name: value".
  int64_t concurrency = 512;         ///< The most connections to a server at once.

  std::optional<std::string> action_field;  ///< These three are OpenEnv's.
  std::optional<std::string> observation_field;
  Json reset_arguments = Json::object();
};

inline bool is_http_url(const std::string& text) {
  return text.starts_with("http://") || text.starts_with("https://");
}

struct EnvironmentSettings {
  std::vector<SourceSettings> tools;
  std::optional<SourceSettings> environment;
};

struct AgentSettings {
  SourceSettings source;
};

}  // namespace ebb::detail
