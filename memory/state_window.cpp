#include "memory/state_window.h"

#include "core/error.h"

namespace ebb {

StateWindow::StateWindow(CopyEngine& engine, int64_t piece_elements)
    : engine_(engine),
      inbound_{"optimizer state in", Stream::create(engine.device())},
      outbound_{"optimizer state out", Stream::create(engine.device())},
      slots_(Region::zeros(engine.device(), bytes(piece_elements))
                 ->view(0, {kSlots, kParts, piece_elements}, at::kFloat)) {
  require(piece_elements > 0, "StateWindow: expected pieces of at least one element");
  written_back_.fill(engine.compute().record());
}

void StateWindow::begin_pass() {
  for (const auto& [region, state] : served_) inbound_.stream.wait(state->last_move());
}

void StateWindow::visit(const std::vector<Tensor>& parts,
                        const std::function<void(const std::vector<Tensor>&)>& work) {
  std::vector<Tensor> on_device = parts;
  std::map<size_t, FlatTensors*> offloaded;
  Event loaded;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_resident(parts[i])) continue;
    FlatTensors* state = offloaded[i] = served_.at(Region::of(parts[i]));
    on_device[i] = slots_[next_slot_][static_cast<int64_t>(i)].narrow(0, 0, parts[i].numel());
    loaded = engine_.copy(inbound_, written_back_[next_slot_], on_device[i],
                          state->stored_twin(parts[i]));
  }
  engine_.compute().wait(loaded);
  work(on_device);
  if (offloaded.empty()) return;

  const Event worked = engine_.compute().record();
  for (const auto& [i, state] : offloaded) {
    written_back_[next_slot_] =
        engine_.copy(outbound_, worked, state->stored_twin(parts[i]), on_device[i]);
    state->store_written(written_back_[next_slot_]);
  }
  next_slot_ = (next_slot_ + 1) % kSlots;
}

}  // namespace ebb
