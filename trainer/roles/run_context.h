#pragma once

#include "memory/phase_runner.h"
#include "memory/state_window.h"
#include "trainer/job_stop.h"
#include "trainer/phases.h"
#include "trainer/plan/layout.h"
#include "trainer/plan/run_sizes.h"
#include "trainer/site.h"

namespace ebb {

/// What all the roles of a job share.
struct RunContext {
  const Job& job;
  const JobInputs& inputs;
  const Site& site;
  const Layout& layout;
  const RankGrid& grid;
  const JobPhases& phases;
  const RunSizes& sizes;
  CopyEngine& engine;
  PhaseRunner& runner;
  StateWindow* window;  ///< Null if nothing is streamed.
  std::shared_ptr<detail::JobStop> stop = std::make_shared<detail::JobStop>(site.world);
};

}  // namespace ebb
