// A job's `tools`, `environment` and `agent`. docs/episodes.md describes their keys.
#pragma once

#include <memory>
#include <optional>
#include <string>

namespace ebb {
namespace detail {

struct EnvironmentSettings;
struct AgentSettings;

}  // namespace detail

/// What the policy talks to in an episode. An agent excludes the other two.
struct EpisodeJob {
  /// The job's `tools` and its `environment`. It is null if the job has neither.
  std::shared_ptr<const detail::EnvironmentSettings> environment;
  std::shared_ptr<const detail::AgentSettings> agent;
  /// The score of an episode whose environment or agent fails. Unset, the job stops.
  std::optional<double> on_error;
  bool has_tools = false;
  /// Whether episodes earn rewards of their own, so that the job needs no `rewards`.
  bool gives_rewards = false;
  std::string endpoint_host = "127.0.0.1";  ///< Where the agent's chat endpoint listens.

  bool enabled() const { return environment != nullptr || agent != nullptr; }
};

}  // namespace ebb
