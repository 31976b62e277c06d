#include "episodes/environments/tool_runner.h"

#include <atomic>
#include <future>

#include "core/log.h"
#include "core/secrets.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

/// The policy decides how many calls a turn has, so it must not decide the number of threads.
constexpr size_t kMaxCallsAtOnce = 16;

/// The policy reads nothing of the failure that could differ between two runs.
std::string describe(const CallFailure& failure, const SourceSettings& settings) {
  if (failure.kind() == CallFailure::Kind::kTimeout) {
    return concat("the tool did not answer within ", settings.program.timeout_seconds, " s");
  }
  return failure.kind() == CallFailure::Kind::kBroken ? "the tool crashed or gave no valid answer"
                                                      : "the tool is not available";
}

void limit_size(ToolResult& result, size_t max_bytes) {
  if (result.text.size() <= max_bytes) return;
  const std::string notice =
      result.failed ? "" : concat("the result is over ", max_bytes, " bytes. It starts with:\n");
  constexpr size_t kRoomForMarks = 16;  // For "Error: " and the dots.
  result.text.resize(max_bytes - notice.size() - kRoomForMarks);
  result.text = notice + result.text.substr(0, find_invalid_utf8(result.text)) + "...";
  result.failed = true;
}

ToolResult run(const ToolJob& job, const std::vector<std::string>& offered) {
  const std::string name = name_of_call(job.call);
  if (job.session == nullptr) {
    return {.text = concat("there is no tool '", name, "'. The tools are: ", join(offered)),
            .failed = true};
  }
  const Json arguments = job.call.at("function").value("arguments", Json::object());
  if (!arguments.is_object()) return {.text = "the arguments are no JSON object", .failed = true};
  try {
    ToolResult result = job.session->call(name, arguments);
    const size_t max_bytes = job.settings->max_observation_bytes;
    if (result.failed) result.text = redact_secrets(result.text, max_bytes);
    limit_size(result, max_bytes);
    return result;
  } catch (const CallFailure& failure) {
    log::warning(job.settings->key, ": a call of ", name, " has failed: ", failure.what());
    return {.text = describe(failure, *job.settings), .failed = true};
  }
}

void add_message(const Json& id, const std::string& name, const ToolResult& result,
                 Observation& observation) {
  observation.reply.push_back({{"role", "tool"},
                               {"tool_call_id", id},
                               {"name", name},
                               {"content", (result.failed ? "Error: " : "") + result.text}});
  observation.reward += result.reward;
  observation.tool_errors += result.failed ? 1 : 0;
}

}  // namespace

std::string name_of_call(const Json& call) { return call.at("function").at("name"); }

Json calls_in(const Json& message) {
  const Json calls = message.value("tool_calls", Json());
  return calls.is_array() ? calls : Json::array();
}

Observation run_tools(const std::vector<ToolJob>& jobs, const std::vector<std::string>& offered) {
  // Each task is a list of calls that run in order. The first holds all the calls with state.
  std::vector<std::vector<size_t>> tasks(1);
  for (size_t i = 0; i < jobs.size(); ++i) {
    const bool is_ordered = jobs[i].is_stateful || jobs[i].session == nullptr;
    (is_ordered ? tasks.front() : tasks.emplace_back()).push_back(i);
  }
  if (tasks.front().empty()) tasks.erase(tasks.begin());

  std::vector<ToolResult> results(jobs.size());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t task = next++; task < tasks.size(); task = next++) {
      for (const size_t i : tasks[task]) results[i] = run(jobs[i], offered);
    }
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min(tasks.size(), kMaxCallsAtOnce)) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) helper.get();

  Observation observation;
  for (size_t i = 0; i < jobs.size(); ++i) {
    add_message(jobs[i].call.value("id", Json("")), name_of_call(jobs[i].call), results[i],
                observation);
  }
  return observation;
}

Observation run_own_tools(const Action& action, ToolSession& tools,
                          const SourceSettings& settings) {
  std::vector<ToolJob> jobs;
  for (const Json& call : calls_in(action.message)) {
    jobs.push_back({.call = call, .session = &tools, .settings = &settings, .is_stateful = true});
  }
  Observation observation = run_tools(jobs, {});
  observation.done = jobs.empty();
  return observation;
}

void report_unparsed_call(const std::string& fault, Observation& observation) {
  add_message("", "", {.text = fault, .failed = true}, observation);
}

}  // namespace ebb::detail
