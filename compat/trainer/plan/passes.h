// What this header declared is now in plan/microbatch_planner.h.
#pragma once

#include "plan/microbatch_planner.h"
#include "trainer/plan/activations.h"
#include "trainer/plan/layout.h"
#include "trainer/plan/state_sizes.h"
#include "trainer/planning/job_plan.h"

namespace ebb {

using PassChoice = detail::PassChoice;

/// A MicrobatchPlanner that builds the roles of a job itself.
class [[deprecated("use JobPlan::make")]] Passes : public detail::MicrobatchPlanner {
 public:
  Passes(const Job& job, const JobInputs& inputs, const Machine& machine, const Layout& layout)
      : MicrobatchPlanner(detail::workload_of(job, inputs)),
        job_(job),
        inputs_(inputs),
        options_(
            detail::role_options(job, machine.device, machine.dtype, {}, layout.fully_sharded)) {
    options_.planning_only = true;
  }

  /// Builds the roles of a pipeline stage, and enters them in its `states`.
  void add_stage(const RankGrid& grid, StateSizes& states) {
    options_.grid = grid;
    job_.record.with_locations([&] {
      Roles& roles = parts_.emplace_back(job_, inputs_, options_).roles();
      for (const JobRole& role : inputs_.roles(job_)) {
        states.add(roles.at(role.spec.name).footprint(), role.settings->offloads);
      }
      MicrobatchPlanner::add_stage(roles);
    });
  }

 private:
  const Job& job_;
  const JobInputs& inputs_;
  RoleOptions options_;
  std::deque<detail::JobParts> parts_;
};

}  // namespace ebb
