#include "episodes/environments/python_host.h"

#include "rewards/python_worker.h"

namespace ebb::detail {

std::unique_ptr<ProgramSupervisor> start_python_host(SourceSettings settings,
                                                     const std::string& kind, Json host_settings,
                                                     std::stop_token cancellation) {
  std::vector<std::string>& command = settings.program.command;
  command.insert(command.end(), {"-c", std::string(python_bootstrap())});
  host_settings["max_bytes"] = settings.max_observation_bytes;
  const Json load = {{"kind", kind}, {"settings", std::move(host_settings)}};
  LineProtocol protocol;
  protocol.ping = {{"type", "ping"}};
  protocol.handshake = [load](SharedProgram& worker) {
    worker.ask(python_modules());
    Json description = worker.ask(load);
    throw_reported_error(description);
    return description;
  };
  return std::make_unique<ProgramSupervisor>(std::move(settings), std::move(protocol),
                                             std::move(cancellation));
}

Json ask_python(ProgramSupervisor& host, ProgramSession& session, Json request) {
  request["id"] = host.next_id();
  Json answer = session.ask(std::move(request));
  throw_reported_error(answer);
  return answer;
}

ProgramSession::State python_state(const EpisodeStart& start, bool must_repeat) {
  return {.close = {{"type", "close"}, {"episode", start.id}}, .must_repeat = must_repeat};
}

ToolResult call_python(ProgramSupervisor& host, ProgramSession& session, int64_t episode,
                       const std::string& name, const Json& arguments) {
  const Json answer = ask_python(
      host, session,
      {{"type", "call"}, {"episode", episode}, {"name", name}, {"arguments", arguments}});
  return {.text = answer.at("text"), .failed = answer.at("failed"), .reward = reward_in(answer)};
}

}  // namespace ebb::detail
