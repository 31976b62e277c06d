// What this header declared is now in trainer/run/step_report.h.
#pragma once

#include "algorithms/rollout_statistics.h"
#include "memory/phase_runner.h"
#include "model/flops.h"
#include "trainer/assembly/algorithm_loop.h"
#include "trainer/config/job.h"
#include "trainer/experience.h"
#include "trainer/metrics.h"
#include "trainer/rewards/sample.h"
#include "trainer/run/step_report.h"
#include "trainer/site.h"

namespace ebb {

[[deprecated("use the overload for TrajectoryBatch")]] inline std::string sample_lines(
    const Samples& samples, int64_t step, const Job& job, const Tokenizer& tokenizer) {
  return sample_lines(detail::batch_of(samples), step, job, tokenizer);
}

[[deprecated("use rollout_validation_stages")]] inline void record_passes(
    const Samples& samples, const ValidationJob& settings, Metrics& metrics) {
  detail::report_validation(detail::batch_of(samples, settings.samples_per_prompt), settings,
                            metrics);
}

[[deprecated("use TrajectoryBatch::pass_shape")]] inline PassShape pass_shape(
    const TrajectoryBatch& batch) {
  return batch.pass_shape({0, batch.size()});
}

}  // namespace ebb
