#pragma once

#include "roles/device_context.h"
#include "trainer/assembly/layout.h"

namespace ebb {

/// A job that has been planned, with what this rank runs it on.
struct RunningJob {
  const Job& job;
  const JobInputs& inputs;
  const DeviceContext& device_context;
  const Layout& layout;
  const RankGrid& grid;
  RoleRuntime runtime;

  const Group& world() const { return device_context.world; }
};

}  // namespace ebb
