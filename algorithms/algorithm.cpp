#include "algorithms/algorithm.h"

#include "algorithms/bundled.h"
#include "algorithms/policy_gradient.h"
#include "algorithms/supervised.h"

namespace ebb {
namespace {

// A static library links only the files that are called, and every program that trains calls this
// one.
[[maybe_unused]] const bool kBundledAreRegistered = [] {
  detail::register_cispo();
  detail::register_sapo();
  detail::register_distill();
  detail::register_kto();
  return true;
}();

}  // namespace

std::unique_ptr<TrainingAlgorithm> make_algorithm(const AlgorithmOptions& options,
                                                  bool names_reference) {
  if (options.registered) return options.registered->create();
  if (options.is_rl()) return detail::make_policy_gradient(options, names_reference);
  return detail::make_supervised(options);
}

}  // namespace ebb
