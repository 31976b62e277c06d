#include "roles/stage.h"

#include <algorithm>
#include <span>

#include "core/step_progress.h"
#include "memory/phase_runner.h"

namespace ebb {

void run_stage(const Stage& stage, PhaseRunner& runner, TrajectoryBatch& batch, Metrics& metrics) {
  if (!stage.phase) return stage.run(batch, metrics);
  detail::StepProgress::begin_phase(stage.phase->name);
  const auto scope = runner.enter(*stage.phase);
  stage.run(batch, metrics);
}

void run_stages(const Stages& stages, PhaseRunner& runner, TrajectoryBatch& batch,
                Metrics& metrics) {
  for (auto next = stages.begin(); next != stages.end();) {
    auto end = std::find_if(next, stages.end(),
                            [](const Stage& stage) { return stage.restarts != nullptr; });
    if (end != stages.end()) ++end;
    for (const Stage& stage : std::span(next, end)) {
      if (stage.phase) runner.schedule({*stage.phase});
    }
    for (const Stage& stage : std::span(next, end)) run_stage(stage, runner, batch, metrics);
    const Stage& last = *std::prev(end);
    next = last.restarts && last.restarts() ? stages.begin() : end;
  }
}

}  // namespace ebb
