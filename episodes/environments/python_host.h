// Ebb's side of python/ebb_worker/episodes.py, which hosts a user's tools or environment.
#pragma once

#include "episodes/environments/program_session.h"

namespace ebb::detail {

/// Starts the Python worker in the interpreter of `settings`, as a host of this `kind`.
std::unique_ptr<ProgramSupervisor> start_python_host(SourceSettings settings,
                                                     const std::string& kind, Json host_settings,
                                                     std::stop_token cancellation);

/// Gives `request` an id and sends it. An error that the worker reports is thrown.
Json ask_python(ProgramSupervisor& host, ProgramSession& session, Json request);

/// The state of an episode in the worker.
ProgramSession::State python_state(const EpisodeStart& start, bool must_repeat);

/// Calls a tool. One without state ignores `episode`.
ToolResult call_python(ProgramSupervisor& host, ProgramSession& session, int64_t episode,
                       const std::string& name, const Json& arguments);

}  // namespace ebb::detail
