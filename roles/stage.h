#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "memory/state.h"

namespace ebb {

class Metrics;
struct TrajectoryBatch;

/// One part of a step. The planner reads its phase, and the run enters that phase and calls `run`,
/// so the two cannot disagree about what is on the device.
struct Stage {
  /// The state that `run` needs on the device. A stage that works on the host has no phase.
  std::optional<Phase> phase;
  std::function<void(TrajectoryBatch& batch, Metrics& metrics)> run;
  /// If this is set and returns true after `run`, the step goes back to its first stage.
  std::function<bool()> restarts = nullptr;
};

using Stages = std::vector<Stage>;

inline Stages& operator+=(Stages& stages, const Stages& more) {
  stages.insert(stages.end(), more.begin(), more.end());
  return stages;
}

inline Stages& operator+=(Stages& stages, Stage stage) {
  stages.push_back(std::move(stage));
  return stages;
}

class PhaseRunner;

/// Runs a stage whose phase has been announced to `runner`.
void run_stage(const Stage& stage, PhaseRunner& runner, TrajectoryBatch& batch, Metrics& metrics);

/// Runs the stages in order. Their phases are announced to `runner` ahead of time, so that it can
/// prefetch their state, but never past a stage that may restart the step.
void run_stages(const Stages& stages, PhaseRunner& runner, TrajectoryBatch& batch,
                Metrics& metrics);

}  // namespace ebb
