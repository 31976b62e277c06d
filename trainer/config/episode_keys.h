#pragma once

#include "core/settings/section.h"
#include "episodes/settings.h"

namespace ebb::detail {

/// Reads a job's `tools`, `environment` and `agent`.
void read_episodes(Section& root, EpisodeJob& episodes);

/// Reads the first two, which a source of data may have too.
void read_tools_and_environment(Section& root, EpisodeJob& episodes);

}  // namespace ebb::detail
