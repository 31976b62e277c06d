// What this header declared is now in trainer/assembly/running_job.h and roles/role_context.h.
#pragma once

#include "memory/phase_runner.h"
#include "memory/state_window.h"
#include "trainer/assembly/job_parts.h"
#include "trainer/phases.h"
#include "trainer/plan/layout.h"
#include "trainer/plan/run_sizes.h"
#include "trainer/site.h"

namespace ebb {

/// It converts to the RunningJob and the RoleContext that have taken its place.
struct RunContext {
  operator RunningJob() const {
    return {job, inputs, site, layout, grid, {sizes, engine, runner, window, stop}};
  }
  operator RoleContext() const {
    const RunningJob running = *this;
    return {detail::role_options(running), running.runtime};
  }

  const Job& job;
  const JobInputs& inputs;
  const DeviceContext& site;
  const Layout& layout;
  const RankGrid& grid;
  const JobPhases& phases;
  const RunSizes& sizes;
  CopyEngine& engine;
  PhaseRunner& runner;
  StateWindow* window;  ///< It is null if no optimizer state is streamed.
  std::shared_ptr<detail::JobStop> stop = std::make_shared<detail::JobStop>(site.world);
};

}  // namespace ebb
