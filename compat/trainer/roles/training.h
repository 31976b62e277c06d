// This header has moved to roles/training.h.
#pragma once

#include "memory/base_trainer_memory_manager.h"
#include "model/model.h"
#include "roles/training.h"
#include "trainer/metrics.h"
#include "trainer/roles/run_context.h"

namespace ebb {

[[deprecated("use the overload for MemoryJob")]] inline std::string backend_for(
    const Job& job, const ParameterSet& parameters) {
  return backend_for(job.memory, parameters);
}

[[deprecated("use the overload for RoleOptions")]] inline DdpOptions ddp_options(const Job& job) {
  return ddp_options(
      RoleOptions{.train = job.train, .memory = job.memory, .parallel = job.parallel});
}

}  // namespace ebb
