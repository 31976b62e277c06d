#include "trainer/assembly/layout.h"

#include "plan/grid_shape.h"

namespace ebb {

int Layout::least_ranks(const Job& job) {
  const ParallelJob& parallel = job.parallel;
  return static_cast<int>(parallel.tensor * parallel.pipeline *
                          parallel.data.value_or(parallel.expert));
}

Layout Layout::of(const Job& job, const JobInputs& inputs, int ranks) {
  const ParallelJob& parallel = job.parallel;
  Layout layout{ranks,
                {static_cast<int>(parallel.tensor), static_cast<int>(parallel.pipeline),
                 static_cast<int>(parallel.expert)}};
  detail::NamedModels decoders;
  for (const JobRole& role : inputs.roles(job)) {
    if (role.source == nullptr || !role.source->config.is_decoder()) continue;
    const bool is_reward = role.spec.name.starts_with("rewards.");
    decoders.emplace_back((is_reward ? "" : "the ") + role.spec.name, &role.source->config);
  }
  job.record.with_locations([&] { detail::check_grid_shape(layout.shape, ranks, decoders); });
  if (parallel.data.value_or(layout.data_ranks()) != layout.data_ranks()) {
    job.record.refuse("parallel.data",
                      concat("the layout takes ", least_ranks(job), " ranks, but the job has ",
                             ranks, ". With those, data is ", layout.data_ranks()));
  }
  layout.fully_sharded =
      parallel.sharding == ParallelJob::Sharding::kFull && layout.data_ranks() > 1;
  return layout;
}

}  // namespace ebb
