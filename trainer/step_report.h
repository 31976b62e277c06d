#pragma once

#include "memory/phase_runner.h"
#include "trainer/config/job.h"
#include "trainer/experience.h"
#include "trainer/metrics.h"
#include "trainer/site.h"

namespace ebb {

/// The first `count` samples, as lines of `samples.jsonl`.
std::string sample_lines(const Experience& experience, int64_t step, int64_t count,
                         const Tokenizer& tokenizer);

/// A card's dense 16-bit peak: the job's figure, or else its maker's, if the card is a common one.
std::optional<double> peak_tflops(const Job& job, const Site& site);

struct StepCost {
  double seconds;
  double flops_per_rank;
  std::optional<double> peak_tflops;
  PhaseReport phases;
};

void record_costs(const Experience& experience, const StepCost& cost, Metrics& metrics);

}  // namespace ebb
