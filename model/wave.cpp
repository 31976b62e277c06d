// Decoder's pass over a wave of microbatches.
#include "model/wave.h"

#include <deque>

#include "core/error.h"
#include "model/decoder.h"
#include "model/kept_state.h"

namespace ebb {
namespace {

/// A microbatch on its way through the blocks.
struct InFlight {
  InFlight(const detail::Wave::Member& member, const Tensor& cos_sin, const Group& tensor_ranks)
      : attention(member.batch->boundaries, member.batch->routing),
        pass{attention,
             cos_sin,
             {tensor_ranks, member.batch->tokens.numel(), /*scattered=*/true},
             /*selective=*/false,
             member.watch} {}

  PackedAttention attention;
  BlockPass pass;
  /// The embeddings' output and then each block's `layer_input`, which hold their backward pass.
  Tensors embedded;
  Tensors layer_inputs;  ///< Each block's, and on the way back its gradient.
  HiddenState state;     ///< On the way back it is the gradient.
};

}  // namespace

void Decoder::run_wave(const detail::Wave& wave) const {
  require(part_.grid.pipeline.size() == 1, "run_wave: a pipeline stage takes single microbatches");
  std::deque<InFlight> flights;
  for (const detail::Wave::Member& member : wave.microbatches) {
    const PackedBatch& batch = *member.batch;
    InFlight& flight = flights.emplace_back(member, angles_of(batch.positions), part_.grid.tensor);
    flight.pass.sliding_cos_sin = sliding_angles_of(batch.positions);
    const HiddenState embedded = embed(batch.tokens, batch.positions, flight.pass.split);
    flight.layer_inputs = layer_inputs_of(batch.tokens, embedded, flight.pass.split);
    if (wave.activations != nullptr) {
      flight.embedded = embedded.tensors();
      std::ranges::copy(flight.layer_inputs, std::back_inserter(flight.embedded));
    }
    flight.state = {embedded.hidden.detach(), {detached(embedded.residual.rounded)}};
  }
  if (wave.activations != nullptr) {
    wave.activations->begin(std::ssize(blocks_) * std::ssize(flights), std::ssize(flights));
  }
  for (size_t layer = 0; layer < blocks_.size(); ++layer) {
    const at::NoGradGuard no_grad;
    // In training the last microbatch goes first, so that the backward pass pops them in their own
    // order. Otherwise they keep that order, in which a watch of the routers adds them up.
    for (size_t turn = 0; turn < flights.size(); ++turn) {
      InFlight& flight = flights[wave.activations != nullptr ? flights.size() - 1 - turn : turn];
      flight.state.layer_input = detached(flight.layer_inputs[layer]);
      if (wave.activations != nullptr) wave.activations->push(detail::compacted(flight.state));
      flight.state = blocks_[layer]->forward(flight.state, flight.pass);
    }
  }

  for (size_t index = 0; index < flights.size(); ++index) {
    InFlight& flight = flights[index];
    const auto head = [&](const Tensors& in) {
      wave.head(index,
                flight.pass.split.gather((*final_norm_)(in[0], {in[1], in[2]}).normed).value);
      return Tensors();
    };
    const Tensors last = std::exchange(flight.state, {}).tensors();
    if (wave.activations == nullptr) {
      head(last);
    } else {
      flight.state = HiddenState::of_tensors(forward_and_backward(last, head, {}));
    }
  }
  if (wave.activations == nullptr) return;

  const at::ScalarType dtype = part_.parameters.options().dtype().toScalarType();
  for (int64_t layer = std::ssize(blocks_) - 1; layer >= 0; --layer) {
    for (InFlight& flight : flights) {
      flight.pass.output_is_unused = true;
      const auto forward = [&](const Tensors& in) {
        return blocks_[layer]->forward(HiddenState::of_tensors(in), flight.pass).tensors();
      };
      flight.state = HiddenState::of_tensors(forward_and_backward(
          detail::expanded(wave.activations->pop(), dtype), forward, flight.state.tensors()));
      flight.layer_inputs[layer] = std::exchange(flight.state.layer_input, {});
    }
  }
  for (const InFlight& flight : flights) {
    Tensors grads = flight.state.tensors();
    std::ranges::copy(flight.layer_inputs, std::back_inserter(grads));
    backward_from(flight.embedded, grads);
  }
}

}  // namespace ebb
