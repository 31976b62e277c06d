#pragma once

#include "trainer/track/tracker.h"

namespace ebb::detail {

std::unique_ptr<Tracker> connect_to_wandb(const WandbSettings& settings, const TrackedRun& run,
                                          std::stop_token cancellation);

}  // namespace ebb::detail
