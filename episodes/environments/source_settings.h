// The values of a job's `tools`, `environment` and `agent`. docs/jobs.md describes their keys.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "rewards/text_reward_options.h"

namespace ebb::detail {

/// An entry of `tools`, the `environment` or the `agent`.
struct SourceSettings {
  enum class Kind { kCommand, kPython, kVerlConfig };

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
};

struct EnvironmentSettings {
  std::vector<SourceSettings> tools;
  std::optional<SourceSettings> environment;
};

struct AgentSettings {
  SourceSettings source;
};

}  // namespace ebb::detail
