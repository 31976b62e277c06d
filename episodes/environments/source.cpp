#include "episodes/environments/source.h"

#include <algorithm>

#include "core/stop_signal.h"
#include "rewards/python_worker.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

bool has_text(const Json& object, const char* field) {
  return object.contains(field) && object[field].is_string();
}

std::string quote(const Json& value) { return rewards::excerpt(rewards::json_line(value)); }

}  // namespace

void throw_if_cancelled(const std::stop_token& cancellation) {
  StopSignal::throw_if_pending();
  require(!cancellation.stop_requested(), "the episode was cancelled");
}

std::string text_or_json(const Json& value) {
  return value.is_string() ? value.get<std::string>() : rewards::json_line(value);
}

double reward_in(const Json& answer) {
  const Json reward = answer.value("reward", Json());
  if (reward.is_null()) return 0;
  if (reward.is_boolean()) return reward.get<bool>() ? 1 : 0;
  if (!rewards::is_reward(reward))
    throw Error("the reward ", quote(reward), " is no finite number");
  return reward.get<double>();
}

void throw_reported_error(const Json& answer) {
  const Json error = answer.value("error", Json());
  if (error.is_null()) return;
  throw Error(python_failure(text_or_json(error)));
}

void require_messages(const Json& messages) {
  const auto is_message = [](const Json& message) { return has_text(message, "role"); };
  if (messages.is_array() && std::ranges::all_of(messages, is_message)) return;
  throw Error("expected a list of messages, each with a role, got ", quote(messages));
}

void require_small_reply(const Json& reply, const SourceSettings& settings) {
  const int64_t bytes = reply.is_string() ? std::ssize(reply.get_ref<const std::string&>())
                                          : std::ssize(rewards::json_line(reply));
  require(bytes <= settings.max_observation_bytes, "an observation has ", bytes,
          " bytes, and max_observation_bytes is ", settings.max_observation_bytes);
}

void require_tools(const Json& tools) {
  const auto is_tool = [](const Json& tool) {
    return tool.contains("function") && has_text(tool["function"], "name");
  };
  if (tools.is_array() && std::ranges::all_of(tools, is_tool)) return;
  throw Error(
      R"(expected a list of tools as {"type": "function", "function": {"name": ...}}, got )",
      quote(tools));
}

}  // namespace ebb::detail
