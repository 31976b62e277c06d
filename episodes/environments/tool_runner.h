#pragma once

#include "episodes/environments/source.h"

namespace ebb::detail {

/// A call in a turn, and what it is to be run by.
struct ToolJob {
  Json call;                       ///< An entry of the message's `tool_calls`.
  ToolSession* session = nullptr;  ///< It is null if no tool has the call's name.
  const SourceSettings* settings = nullptr;
  bool is_stateful = false;
};

std::string name_of_call(const Json& call);

/// The message's `tool_calls`, or an empty list.
Json calls_in(const Json& message);

/// Runs a turn's calls, and returns a tool message for each, in their order. Calls of tools with
/// state run one after another, and the others beside them. `offered` names the tools that exist.
Observation run_tools(const std::vector<ToolJob>& jobs, const std::vector<std::string>& offered);

/// The step of an environment whose actions are calls of its own tools, all of which exist. A turn
/// without a call ends the episode.
Observation run_own_tools(const Action& action, ToolSession& tools, const SourceSettings& settings);

/// Adds the message that tells the policy of a call that could not be parsed.
void report_unparsed_call(const std::string& fault, Observation& observation);

}  // namespace ebb::detail
