// Decoder's pass over a wave of microbatches.
#include "model/wave.h"

#include <deque>
#include <ranges>

#include "core/error.h"
#include "kernels/exact_sum.h"
#include "model/decoder.h"

namespace ebb {
namespace {

/// A microbatch on its way through the blocks.
struct InFlight {
  InFlight(const detail::Wave::Member& member, const Tensor& cos_sin, const Group& tensor_ranks)
      : attention(member.batch->boundaries),
        pass{attention,
             cos_sin,
             {tensor_ranks, member.batch->tokens.numel(), /*scattered=*/true},
             /*selective=*/false,
             member.watch} {}

  PackedAttention attention;
  BlockPass pass;
  Tensors embedded;  ///< The embeddings' output, which holds their backward pass.
  Tensors state;     ///< The hidden state, and on the way back its gradient.
};

Tensors tensors_of(const HiddenState& state) {
  return {state.hidden, state.residual.rounded, state.residual.remainder};
}

HiddenState state_of(const Tensors& tensors) { return {tensors[0], {tensors[1], tensors[2]}}; }

/// The three parts of a state are kept as their sum in fp32, which is smaller.
Tensors compacted(const Tensors& state) {
  if (!state[2].defined()) return state;
  return {detail::exact_sum(state[0], {state[1], state[2]})};
}

Tensors expanded(const Tensors& kept, at::ScalarType dtype) {
  if (kept.size() > 1) return kept;
  const auto [hidden, residual] = detail::split_exact_sum(kept[0], dtype);
  return tensors_of({hidden, residual});
}

}  // namespace

void Decoder::run_wave(const detail::Wave& wave) const {
  require(part_.grid.pipeline.size() == 1, "run_wave: a pipeline stage takes single microbatches");
  std::deque<InFlight> flights;
  for (const detail::Wave::Member& member : wave.microbatches) {
    const PackedBatch& batch = *member.batch;
    InFlight& flight = flights.emplace_back(member, angles_of(batch.positions), part_.grid.tensor);
    flight.pass.sliding_cos_sin = sliding_angles_of(batch.positions);
    flight.state = tensors_of(embed(batch.tokens, batch.positions, flight.pass.split));
    if (wave.activations != nullptr) flight.embedded = flight.state;
    std::ranges::transform(flight.state, flight.state.begin(), detached);
  }
  if (wave.activations != nullptr) {
    wave.activations->begin(std::ssize(blocks_) * std::ssize(flights), std::ssize(flights));
  }
  for (const auto& block : blocks_) {
    const at::NoGradGuard no_grad;
    // The last microbatch goes first, so that the backward pass pops them in their own order.
    for (InFlight& flight : std::views::reverse(flights)) {
      if (wave.activations != nullptr) wave.activations->push(compacted(flight.state));
      flight.state = tensors_of(block->forward(state_of(flight.state), flight.pass));
    }
  }

  for (size_t index = 0; index < flights.size(); ++index) {
    InFlight& flight = flights[index];
    const auto head = [&](const Tensors& in) {
      wave.head(index,
                flight.pass.split.gather((*final_norm_)(in[0], {in[1], in[2]}).normed).value);
      return Tensors();
    };
    flight.state = wave.activations != nullptr ? forward_and_backward(flight.state, head, {})
                                               : head(flight.state);
  }
  if (wave.activations == nullptr) return;

  const at::ScalarType dtype = part_.parameters.options().dtype().toScalarType();
  for (const auto& block : std::views::reverse(blocks_)) {
    for (InFlight& flight : flights) {
      flight.pass.output_is_unused = true;
      const auto forward = [&](const Tensors& in) {
        return tensors_of(block->forward(state_of(in), flight.pass));
      };
      flight.state =
          forward_and_backward(expanded(wave.activations->pop(), dtype), forward, flight.state);
    }
  }
  for (const InFlight& flight : flights) backward_from(flight.embedded, flight.state);
}

}  // namespace ebb
