#include "episodes/agent_session.h"

#include "core/log.h"
#include "core/text.h"
#include "data/datasets/columns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"

namespace ebb::detail {
namespace {

using namespace datasets;

/// What must be equal in a message that a client sends back. Clients write a call's arguments and
/// id anew, trim the content, and spell an empty one as null.
nlohmann::json essence_of(const Json& message) {
  const Json content = message.value("content", Json());
  nlohmann::json essence = nlohmann::json::array(
      {message["role"].get<std::string>(), content.is_string() || content.is_null()
                                               ? std::string(trimmed(text_of(content)))
                                               : content.dump()});
  for (const Json& call : message.value(kToolCallsField, Json::array())) {
    Json arguments = call["function"]["arguments"];
    if (arguments.is_string()) parse_json_text(arguments);
    essence.push_back(call["function"]["name"].get<std::string>());
    essence.push_back(nlohmann::json(arguments));
  }
  return essence;
}

bool have_same_start(const Json& left, const Json& right, size_t count) {
  return count <= std::min(left.size(), right.size()) &&
         std::equal(left.begin(), left.begin() + static_cast<int64_t>(count), right.begin(),
                    [](const Json& one, const Json& other) {
                      return essence_of(one) == essence_of(other);
                    });
}

}  // namespace

Json AgentSession::variables_of(const Conversation& conversation) const {
  Json variables = rules_.template_variables;
  variables.update(conversation.template_variables);
  if (!conversation.tools.empty()) variables[kToolsColumn] = conversation.tools;
  return variables;
}

AgentSession::Prompted AgentSession::prompt_for(const Conversation& conversation,
                                                const Json& variables) const {
  const Json& messages = conversation.messages;
  const bool adds_header =
      conversation.add_generation_prompt && !conversation.continue_final_message;
  std::optional<size_t> best;
  for (size_t i = 0; adds_header && i < threads_.size(); ++i) {
    const Thread& thread = threads_[i];
    if (!thread.is_busy && thread.variables == variables &&
        (!best || thread.messages.size() > threads_[*best].messages.size()) &&
        have_same_start(thread.messages, messages, thread.messages.size())) {
      best = i;
    }
  }
  if (!best) {
    Conversation whole = conversation;
    whole.template_variables = rules_.template_variables;
    whole.template_variables.update(conversation.template_variables);
    return {std::nullopt, rules_.format.chat().encode(std::move(whole)).ids};
  }
  const Thread& thread = threads_[*best];
  Tokens tokens = thread.trajectory.tokens;
  try {
    const Json added(messages.begin() + std::ssize(thread.messages), messages.end());
    const Json& turn = messages[thread.messages.size() - 1];  // It has the client's ids of calls.
    std::ranges::copy(rules_.format.encode_reply(turn, tokens.back(), added, variables),
                      std::back_inserter(tokens));
  } catch (const InputError& error) {
    throw ApiError::in_parameter("messages", error.what());
  }
  return {best, std::move(tokens)};
}

void AgentSession::apply_job_settings(ChatRequest& request, int64_t prompt_tokens) {
  const int64_t turn = episode_.summary.turns + turns_in_progress_;
  if (turn >= rules_.limits.max_turns) {
    reached_limit_ = FinishReason::kMaxTurns;
    throw ApiError({.code = "max_turns_exceeded"},
                   concat("the episode has had its ", turn, " turns, which is rollout.max_turns"));
  }
  const int64_t room = rules_.limits.max_tokens - prompt_tokens;
  if (room < 1) reached_limit_ = FinishReason::kLength;
  request.turn = turn;
  request.max_tokens = std::min({request.max_tokens.value_or(episode_.turn_limit),
                                 episode_.turn_limit, std::max<int64_t>(room, 1)});
  request.stop.insert(request.stop.end(), rules_.stop.begin(), rules_.stop.end());
  if (request.seed ||
      (request.sampling != SamplingSettings() && request.sampling != rules_.sampling)) {
    std::call_once(*rules_.sampling_warning, [] {
      log::warning(
          "the agent asks for a seed, temperature, top_k or top_p of its own. The job's are used "
          "instead, because the loss depends on them");
    });
  }
}

PreparedChat AgentSession::prepare(ChatRequest& request) {
  if (request.choices != 1)
    throw ApiError::in_parameter("n", "a turn of an episode has one choice");
  const std::scoped_lock lock(mutex_);
  if (is_closed_)
    throw ApiError({.status = 401, .code = "invalid_api_key"}, "the episode has ended");
  Json variables = variables_of(request.conversation);
  auto [index, prompt] = prompt_for(request.conversation, variables);
  apply_job_settings(request, std::ssize(prompt));
  const int64_t max_new_tokens = check_prompt(prompt, request, rules_.format.chat());

  // The first trajectory samples as a job without an agent would.
  const RandomKey key = index ? threads_[*index].key
                        : started_threads_++ == 0
                            ? episode_.key
                            : episode_.key.at("trajectory").at(started_threads_);
  if (index) threads_[*index].is_busy = true;
  if (turns_in_progress_++ == 0) {
    episode_.summary.wait_seconds +=
        std::chrono::duration<double>(Clock::now() - waiting_since_).count();
  }
  const auto on_end = [this, index = index, prompt = prompt, key, variables = std::move(variables),
                       messages = request.conversation.messages,
                       number = *request.turn](const ChatChoice* choice) {
    const std::scoped_lock held(mutex_);
    if (is_closed_) return;
    --turns_in_progress_;
    waiting_since_ = Clock::now();
    if (index) threads_[*index].is_busy = false;
    if (choice == nullptr) return;
    latest_ = index.value_or(threads_.size());
    if (!index) threads_.push_back({.key = key, .variables = variables});
    record(threads_[latest_], prompt, messages, *choice, number);
  };
  constexpr size_t kEndTokens = 16;
  std::string end =
      rules_.format.decode(TokenSpan(prompt).last(std::min(prompt.size(), kEndTokens)));
  return {{std::move(prompt), max_new_tokens, std::nullopt, {key}, index.has_value()},
          std::move(end),
          on_end};
}

void AgentSession::record(Thread& thread, TokenSpan prompt, Json messages, const ChatChoice& choice,
                          int64_t number) {
  const SampleUpdate sampled = choice.sampled();
  thread.trajectory.begin_turn(prompt.subspan(thread.trajectory.tokens.size()));
  thread.trajectory.add_sampled(sampled.tokens, sampled.logprobs);
  thread.turn_messages.push_back(messages.size());
  messages.push_back(assistant_message(choice.turn(), number));
  thread.messages = std::move(messages);
  episode_.finish = sampled.finish.value();
  EpisodeSummary& summary = episode_.summary;
  ++summary.turns;
  summary.tool_calls += std::ssize(choice.turn().calls) + std::ssize(choice.turn().errors);
  summary.tool_errors += std::ssize(choice.turn().errors);
}

Tokens AgentSession::tokenize(Conversation conversation) {
  const std::scoped_lock lock(mutex_);
  const Json variables = variables_of(conversation);
  const size_t count = conversation.messages.size();
  for (const Thread& thread : threads_) {
    const auto turn = std::ranges::find(thread.turn_messages, count);
    if (turn == thread.turn_messages.end() || !conversation.add_generation_prompt ||
        thread.variables != variables ||
        !have_same_start(thread.messages, conversation.messages, count)) {
      continue;
    }
    const Trajectory& recorded = thread.trajectory;
    return {recorded.tokens.begin(),
            recorded.tokens.begin() + recorded.turns[turn - thread.turn_messages.begin()].begin};
  }
  return prompt_for(conversation, variables).tokens;
}

Episode AgentSession::close() {
  const std::scoped_lock lock(mutex_);
  is_closed_ = true;
  Episode episode = episode_;
  episode.end(reached_limit_.value_or(episode.finish));
  episode.summary.wait_seconds +=
      std::chrono::duration<double>(Clock::now() - waiting_since_).count();
  if (threads_.empty()) return episode;
  for (size_t i = 0; i < threads_.size(); ++i) {
    if (i != latest_) episode.trajectories.push_back(threads_[i].trajectory);
  }
  const Thread& last = threads_[latest_];
  episode.trajectories.push_back(last.trajectory);
  episode.summary.messages = last.messages;
  episode.summary.prompt_messages = static_cast<int64_t>(last.turn_messages.front());
  return episode;
}

}  // namespace ebb::detail
