#pragma once

#include "episodes/agent_program.h"
#include "episodes/agent_session.h"
#include "episodes/chat_endpoint.h"

namespace ebb::detail {

/// Hands each episode to the user's agent, with a key of its own for the chat endpoint.
class AgentDriver : public EpisodeDriver {
 public:
  /// Starts the endpoint, whose requests go to `queue`.
  AgentDriver(std::unique_ptr<AgentProgram> program, AgentRules rules, GenerationQueue& queue,
              const HttpOptions& http);

  /// Returns only when the episode has ended.
  void advance(Episode& episode, std::unique_ptr<Session>& session) override;
  void cancel() override { program_->cancel(); }

 private:
  std::shared_ptr<ChatSession> find(std::string_view key);

  const AgentRules rules_;
  std::mutex mutex_;
  std::unordered_map<std::string, std::shared_ptr<AgentSession>> sessions_;  // By API key.
  ChatEndpoint endpoint_;
  HttpServer server_;  // Its threads use all of the above, so it comes after them.
  std::unique_ptr<AgentProgram> program_;
};

}  // namespace ebb::detail
