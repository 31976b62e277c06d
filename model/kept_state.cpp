#include "model/kept_state.h"

#include "kernels/exact_sum.h"

namespace ebb::detail {
namespace {

Tensors all_detached(Tensors tensors) {
  std::ranges::transform(tensors, tensors.begin(), detached);
  return tensors;
}

}  // namespace

Tensors compacted(const HiddenState& state) {
  HiddenState kept = HiddenState::of_tensors(all_detached(state.tensors()));
  if (kept.residual.remainder.defined()) {
    kept.hidden = exact_sum(kept.hidden, kept.residual);
    kept.residual = {};
  }
  return kept.tensors();
}

Tensors expanded(const Tensors& kept, at::ScalarType dtype) {
  HiddenState state = HiddenState::of_tensors(all_detached(kept));
  if (state.hidden.scalar_type() != dtype) {
    const auto [hidden, residual] = split_exact_sum(state.hidden, dtype);
    state.hidden = hidden;
    state.residual = residual;
  }
  return state.tensors();
}

}  // namespace ebb::detail
