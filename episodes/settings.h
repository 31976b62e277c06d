// A job's `tools`, `environment` and `agent`. docs/episodes.md describes their keys.
#pragma once

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <vector>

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

  /// The `tools` and the `environment` of each entry of `data.sources`.
  std::vector<EpisodeJob> of_sources;

  bool enabled() const {
    return environment != nullptr || agent != nullptr ||
           std::ranges::any_of(of_sources, &EpisodeJob::enabled);
  }

  /// A source's own settings take the place of the job's.
  const EpisodeJob& for_source(int64_t source) const {
    return source < std::ssize(of_sources) && of_sources[source].enabled() ? of_sources[source]
                                                                           : *this;
  }
};

}  // namespace ebb
