#pragma once

#include <mutex>

#include "episodes/chat_session.h"
#include "episodes/episode.h"
#include "episodes/turn_format.h"

namespace ebb::detail {

/// What the episodes of an agent have in common.
struct AgentRules {
  const TurnFormat& format;
  EpisodeLimits limits;
  std::vector<std::string> stop;  ///< The job's stop strings.
  SamplingSettings sampling;      ///< The job's. A request cannot change them.
  Json template_variables;        ///< The job's. A request's own come first.
  std::shared_ptr<std::once_flag> sampling_warning = std::make_shared<std::once_flag>();
};

/// Records the tokens of one episode that an agent drives. The agent sends its whole history with
/// each request. If that continues a trajectory, only the new messages are tokenized, and otherwise
/// the request starts another trajectory.
class AgentSession : public ChatSession {
 public:
  AgentSession(const AgentRules& rules, Episode episode)
      : rules_(rules), episode_(std::move(episode)) {}

  /// Agents often have a model's name built in, and there is only the policy.
  void check_model(const std::optional<std::string>& /*name*/) const override {}
  PreparedChat prepare(ChatRequest& request) override;
  Tokens tokenize(Conversation conversation) override;

  /// Returns the episode, which has ended. A turn that is still being sampled is not in it.
  Episode close();

  /// Whether a request has been refused for the limit on turns or on tokens.
  bool has_reached_limit() const { return reached_limit_.has_value(); }

 private:
  using Clock = std::chrono::steady_clock;

  /// A trajectory, with the conversation that it stands for.
  struct Thread {
    Trajectory trajectory;
    RandomKey key;
    Json variables;
    Json messages;
    std::vector<size_t> turn_messages;  // The index in `messages` of each turn.
    bool is_busy = false;
  };
  struct Prompted {
    std::optional<size_t> thread;  // Unset for a new trajectory.
    Tokens tokens;
  };

  Json variables_of(const Conversation& conversation) const;
  Prompted prompt_for(const Conversation& conversation, const Json& variables) const;
  void apply_job_settings(ChatRequest& request, int64_t prompt_tokens);
  void record(Thread& thread, TokenSpan prompt, Json messages, const ChatChoice& choice,
              int64_t number);

  const AgentRules& rules_;
  std::mutex mutex_;
  Episode episode_;
  std::vector<Thread> threads_;
  size_t latest_ = 0;  // The thread whose turn ended last.
  int64_t started_threads_ = 0;
  int64_t turns_in_progress_ = 0;
  std::optional<FinishReason> reached_limit_;
  Clock::time_point waiting_since_ = Clock::now();
  bool is_closed_ = false;
};

}  // namespace ebb::detail
