#include "algorithms/algorithm.h"

#include "algorithms/policy_gradient.h"
#include "algorithms/supervised.h"

namespace ebb {

std::unique_ptr<TrainingAlgorithm> make_algorithm(const AlgorithmOptions& options,
                                                  bool names_reference) {
  if (options.registered) return options.registered->create();
  if (options.is_rl()) return detail::make_policy_gradient(options, names_reference);
  return detail::make_supervised(options);
}

}  // namespace ebb
