#pragma once

#include <functional>
#include <memory>
#include <string>

#include "episodes/environment.h"

namespace ebb::detail {

struct AgentSettings;

/// How an agent reaches the policy for one episode.
struct AgentAccess {
  std::string base_url;
  std::string api_key;
  std::string model;
  /// It is called before the episode is handed to another process, because the first has failed or
  /// hung. What the endpoint has recorded of the episode is then void. It returns a new `api_key`,
  /// since a process that hung may still use the old one. Without it, the key stays the same.
  std::function<std::string()> on_restart;
};

/// A user's program that drives episodes through the chat endpoint. It is safe across threads.
class AgentProgram {
 public:
  virtual ~AgentProgram() = default;

  /// Hands the program an episode, and waits for its reward. Throws an Error if the program dies,
  /// takes too long or reports a failure.
  virtual double run(const EpisodeStart& start, const AgentAccess& access) = 0;

  /// Makes every call that waits, and every later one, throw soon.
  virtual void cancel() = 0;
};

/// A program that cannot be started is an InputError that names its key in the job.
std::unique_ptr<AgentProgram> start_agent(const AgentSettings& settings);

}  // namespace ebb::detail
