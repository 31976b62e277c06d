#pragma once

#include "algorithms/algorithm.h"
#include "core/settings/section.h"

namespace ebb {

/// Reads an algorithm's own keys from the section `algorithm` of a job, and returns the function
/// that creates the algorithm. That function is called several times, and each result must start
/// anew.
using AlgorithmReader = std::function<AlgorithmFactory(Section& settings)>;

/// Makes `algorithm.name: <name>` select an algorithm. Call it before the job is read.
void register_algorithm(const std::string& name, AlgorithmReader read);

/// The same for a copyable class that reads its keys in a constructor from `Section&`.
template <std::derived_from<TrainingAlgorithm> Kind>
void register_algorithm(const std::string& name) {
  register_algorithm(name, [](Section& settings) -> AlgorithmFactory {
    return [prototype = Kind(settings)] { return std::make_unique<Kind>(prototype); };
  });
}

/// Reads a loss's own keys from the section `algorithm`, and returns the loss.
using PolicyLossReader = std::function<std::shared_ptr<const PolicyLoss>(Section& settings)>;

/// Makes `algorithm.name: <name>` select the built-in RL step with another surrogate loss. The job
/// has all the keys of that step, which start from `defaults`.
void register_policy_loss(const std::string& name, AlgorithmOptions defaults,
                          PolicyLossReader read);

/// Reads the section `algorithm` of a job, for a built-in or a registered algorithm.
AlgorithmOptions read_algorithm(Section& in);

}  // namespace ebb
