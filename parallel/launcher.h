#pragma once

#include <functional>

#include "parallel/placement.h"

namespace ebb {

/// Runs `rank_main` in `count` child processes that talk over loopback only. When one fails, the
/// rest are ended. A signal that requests a stop (see StopSignal) reaches them all, as SIGTERM.
/// Returns 0, or the highest exit status.
///
/// The children are forks, so call this before any thread is started or any GPU is touched.
int launch_ranks(int count, const std::function<int(const Placement&)>& rank_main);

}  // namespace ebb
