// The kinds of tools and environments. Each function throws an Error if its source does not start.
#pragma once

#include <span>

#include "episodes/environments/source.h"

namespace ebb::detail {

/// Whether one Python process can host both entries of `tools`.
bool can_share_process(const SourceSettings& first, const SourceSettings& second);

/// Hosts the functions and classes of `entries`, which can share a process.
std::unique_ptr<ToolSource> start_python_tools(std::span<const SourceSettings> entries,
                                               std::stop_token cancellation);

std::unique_ptr<ToolSource> start_mcp_program(const SourceSettings& settings,
                                              std::stop_token cancellation);

std::unique_ptr<ToolSource> connect_mcp_server(const SourceSettings& settings,
                                               const std::stop_token& cancellation);

std::unique_ptr<EnvironmentSource> start_environment_program(const SourceSettings& settings,
                                                             std::stop_token cancellation);

std::unique_ptr<EnvironmentSource> start_python_environment(const SourceSettings& settings,
                                                            std::stop_token cancellation);

std::unique_ptr<EnvironmentSource> connect_openenv(const SourceSettings& settings,
                                                   const std::stop_token& cancellation);

}  // namespace ebb::detail
