#include "episodes/agent_driver.h"

#include "episodes/random_text.h"

namespace ebb::detail {

AgentDriver::AgentDriver(std::unique_ptr<AgentProgram> program, AgentRules rules,
                         GenerationQueue& queue, const HttpOptions& http)
    : rules_(std::move(rules)),
      endpoint_(rules_.format.chat(), queue, [this](std::string_view key) { return find(key); }),
      server_(http),
      program_(std::move(program)) {
  server_.start([this](HttpExchange& exchange) { endpoint_.handle(exchange); });
}

std::shared_ptr<ChatSession> AgentDriver::find(std::string_view key) {
  const std::scoped_lock lock(mutex_);
  const auto found = sessions_.find(std::string(key));
  return found == sessions_.end() ? nullptr : found->second;
}

void AgentDriver::advance(Episode& episode, std::unique_ptr<Session>& /*session*/) {
  const AgentAccess access{server_.url() + "/v1", "ebb-" + random_hex(24),
                           rules_.format.chat().name()};
  const auto session = std::make_shared<AgentSession>(rules_, episode);
  const auto close = [&] {
    episode = session->close();
    const std::scoped_lock lock(mutex_);
    sessions_.erase(access.api_key);
  };
  {
    const std::scoped_lock lock(mutex_);
    sessions_[access.api_key] = session;
  }
  try {
    const double reward = program_->run(start_of(episode, rules_.format), access);
    close();
    episode.summary.reward = reward;
  } catch (const Error&) {
    close();
    // An agent that does not know the job's limits gives up when a request is refused for one.
    if (!session->has_reached_limit() || episode.trajectories.empty()) throw;
  }
}

}  // namespace ebb::detail
