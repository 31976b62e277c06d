// Roles now report their own sizes: see roles/footprint.h.
#pragma once

#include "memory/planner.h"
#include "optim/distributed_data_parallel.h"
#include "plan/stage_states.h"
#include "trainer/assembly/job_parts.h"
#include "trainer/plan/machine.h"

namespace ebb {

/// StageStates, filled from parameters and not from footprints.
class StateSizes : public detail::StageStates {
 public:
  StateSizes(const Job& job, const Machine& machine)
      : StageStates(job.memory, machine.device_is_host),
        job_(job),
        options_(detail::role_options(job, machine.device, machine.dtype, {},
                                      /*fully_sharded=*/false)) {}

  void add_frozen(const std::string& role, const ParameterSet& parameters,
                  const DataGroups& replicas, const ModelJob& settings) {
    add({{weights_footprint(role, parameters, replicas, options_)}}, settings.offloads);
  }

  void add_trained(const std::string& role, ParameterSet& parameters, const DataGroups& replicas,
                   const ModelJob& settings) {
    add(job_.record.with_locations(
            [&] { return Training::footprint(role, parameters, replicas, options_); }),
        settings.offloads);
  }

  void add_dropped(const Need& what, int64_t bytes) {
    const StateFootprint state{what, {{paged(bytes), 0}}};
    add({{state}}, {{what.state, true}});
  }

  int64_t paged(int64_t bytes) const { return mapped_bytes(bytes, options_.device); }

 private:
  const Job& job_;
  RoleOptions options_;
};

}  // namespace ebb
