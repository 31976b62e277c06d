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
  std::string key;
  std::shared_ptr<AgentSession> session;
  const auto open = [&] {
    key = "ebb-" + random_hex(24);
    session = std::make_shared<AgentSession>(rules_, episode);
    const std::scoped_lock lock(mutex_);
    sessions_[key] = session;
    return key;
  };
  const auto close = [&] {
    Episode ended = session->close();
    const std::scoped_lock lock(mutex_);
    sessions_.erase(key);
    return ended;
  };
  const auto restart = [&] {
    close();
    return open();
  };
  const AgentAccess access{server_.url() + "/v1", open(), rules_.format.chat().name(), restart};
  try {
    const double reward = program_->run(start_of(episode, rules_.format), access);
    episode = close();
    episode.summary.reward = reward;
  } catch (const Error&) {
    episode = close();
    // An agent that does not know the job's limits gives up when a request is refused for one.
    if (!session->has_reached_limit() || episode.trajectories.empty()) throw;
  }
}

}  // namespace ebb::detail
