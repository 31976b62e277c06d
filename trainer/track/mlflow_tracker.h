#pragma once

#include "trainer/track/tracker.h"

namespace ebb::detail {

std::unique_ptr<Tracker> connect_to_mlflow(const MlflowSettings& settings, const TrackedRun& run,
                                           std::stop_token cancellation);

}  // namespace ebb::detail
