#pragma once

#include "trainer/inputs/job_inputs.h"

/// The `fingerprints` of a checkpoint's manifest, which say what the run's inputs held.
/// docs/checkpoints.md describes them.
namespace ebb::detail {

Json fingerprint_inputs(const Job& job, const JobInputs& inputs);

/// Refuses, by its key, a model, a file or a column that is not what `recorded` describes. A change
/// to a reward's program, or to weights that the checkpoint replaces, is only a warning.
void require_same_inputs(const Job& job, const Json& now, const Json& recorded);

/// The hub commit that `recorded` holds for a model, unless the job now names another model or
/// another revision.
std::optional<std::string> recorded_commit(const ModelJob& model, const Json& recorded);

}  // namespace ebb::detail
