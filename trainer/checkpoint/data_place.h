#pragma once

#include "trainer/checkpoint/manifest.h"
#include "trainer/inputs/job_inputs.h"

/// A run's place in its training data, as a checkpoint keeps it.
namespace ebb::detail {

/// The `data_order` of a manifest's state: the sources, and where their order starts.
Json describe_data_order(const Job& job, const JobInputs& inputs);

/// Gives `inputs` the order of the run that saved the checkpoint.
void restore_data_order(const Manifest& manifest, JobInputs& inputs);

/// Makes the order of `inputs` go on from a checkpoint of the job `parent`. A source keeps its
/// place if it has the same name and examples. Returns the keys of the others, which start at their
/// beginning.
std::vector<std::string> continue_data_order(const Manifest& manifest, const Job& parent,
                                             const Job& job, JobInputs& inputs);

}  // namespace ebb::detail
