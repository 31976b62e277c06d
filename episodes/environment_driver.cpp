#include "episodes/environment_driver.h"

#include "core/log.h"
#include "data/datasets/columns.h"
#include "data/datasets/json_values.h"
#include "data/datasets/messages.h"

namespace ebb::detail {
namespace {

using namespace datasets;

std::string_view tool_name(const Json& tool) {
  return text_in(tool.contains("function") ? tool["function"] : tool, "name");
}

/// A record may list tools of its own. The environment's take the place of those with their names.
void add_tools(const Json& tools, Json& variables) {
  if (tools.empty()) return;
  Json all = tools;
  for (const Json& listed : variables.value(kToolsColumn, Json::array())) {
    if (std::ranges::count(tools, tool_name(listed), tool_name) == 0) all.push_back(listed);
  }
  variables[kToolsColumn] = std::move(all);
}

Json as_messages(const Json& text_or_messages) {
  if (text_or_messages.is_string()) return Json::array({make_message(kUser, text_or_messages)});
  return text_or_messages.empty() ? Json::array() : standard_messages(text_or_messages);
}

}  // namespace

void EnvironmentDriver::advance(Episode& episode, std::unique_ptr<Session>& session) {
  if (episode.state == Episode::State::kWaiting && !session && !reopen(episode, session)) {
    log::warning("episode ", episode.id,
                 " starts again, because its environment did not repeat the answers that the "
                 "checkpoint holds");
    episode = episode.restarted();
  }
  episode.state == Episode::State::kNew ? open(episode, session) : answer(episode, *session);
}

void EnvironmentDriver::open(Episode& episode, std::unique_ptr<Session>& session) const {
  const Prompt& record = *episode.record;
  const EpisodeStart start = start_of(episode, format_);
  session = environment_->open(start);
  const Opening opening = session->reset();
  const bool keeps_prompt = opening.prompt.is_null();
  const Json prompt = !keeps_prompt              ? opening.prompt
                      : record.content.is_null() ? Json(start.prompt_text)
                                                 : record.content;
  const Json& messages = episode.summary.messages =
      keeps_prompt && prompt.is_array() ? prompt : as_messages(prompt);
  episode.summary.prompt_messages = std::ssize(messages);
  require(!messages.empty(), "the environment's reset has given no messages");

  Json& variables = episode.template_variables;
  if (prompt.is_array() || !opening.tools.empty()) {
    variables =
        record.template_variables.is_null() ? template_variables_ : record.template_variables;
    add_tools(opening.tools, variables);
    if (offers_tools(variables)) format_.require_tool_calls();
  }
  const Tokens tokens = keeps_prompt && opening.tools.empty() ? record.tokens
                        : variables.is_null() ? format_.encode(prompt.get<std::string>())
                                              : format_.encode_prompt(messages, variables);
  require(!tokens.empty(), "the environment's reset has given an empty prompt");
  require(std::ssize(tokens) < limits_.max_tokens, "the prompt has ", tokens.size(),
          " tokens with its tools, which leaves no room for a turn. rollout.max_episode_tokens is ",
          limits_.max_tokens);
  episode.trajectories.emplace_back().begin_turn(tokens);
  episode.state = Episode::State::kSampling;
}

void EnvironmentDriver::answer(Episode& episode, Session& session) const {
  Trajectory& trajectory = episode.trajectories.back();
  EpisodeSummary& summary = episode.summary;
  const Range turn = trajectory.turns.back();
  Action action = format_.read_turn(trajectory.span({0, turn.begin}), trajectory.span(turn),
                                    summary.turns++, episode.template_variables);
  const bool is_last_turn = summary.turns >= limits_.max_turns;
  action.is_last = is_last_turn || turn.end >= limits_.max_tokens;
  const int64_t calls = std::ssize(action.message.value(kToolCallsField, Json::array())) +
                        std::ssize(action.unparsed_calls);
  summary.messages.push_back(action.message);
  summary.tool_calls += calls;

  const Observation observation = session.step(action);
  const Json reply = as_messages(observation.reply);
  summary.messages.insert(summary.messages.end(), reply.begin(), reply.end());
  summary.reward += observation.reward;
  summary.tool_errors += observation.tool_errors;

  if (observation.done) {
    // A turn that nothing answers ends the episode, even if it was only cut off.
    const bool ends_by_itself =
        offers_tools(episode.template_variables) ? calls == 0 : !environment_->is_stateful();
    episode.end(ends_by_itself ? episode.finish : FinishReason::kStop);
  } else if (action.is_last) {
    episode.end(is_last_turn ? FinishReason::kMaxTurns : FinishReason::kLength);
  } else {
    const Tokens context =
        format_.encode_reply(action.message, trajectory.tokens.back(), reply,
                             observation.reply.is_string() ? Json() : episode.template_variables);
    if (turn.end + std::ssize(context) < limits_.max_tokens) {
      trajectory.begin_turn(context);
      episode.state = Episode::State::kSampling;
      return;
    }
    episode.end(FinishReason::kLength);
  }
  summary.reward += session.finish();
}

/// Brings a new session to where the episode stands. Returns false if it answers differently.
bool EnvironmentDriver::reopen(const Episode& episode, std::unique_ptr<Session>& session) const {
  Episode replay = episode.restarted();
  open(replay, session);
  if (!environment_->is_stateful()) return true;
  const Trajectory& recorded = episode.trajectories.back();
  Trajectory& repeated = replay.trajectories.back();
  for (const Range turn : recorded.turns) {
    if (replay.state == Episode::State::kEnded ||
        !std::ranges::equal(repeated.tokens, recorded.span({0, turn.begin}))) {
      return false;
    }
    if (repeated.turns.size() == recorded.turns.size()) break;
    repeated.add_sampled(recorded.span(turn), std::vector<float>(turn.size()));
    answer(replay, *session);
  }
  return true;
}

}  // namespace ebb::detail
