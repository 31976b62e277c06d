#include "memory/state_window.h"

#include "core/error.h"

namespace ebb {

StateWindow::StateWindow(CopyEngine& engine, int64_t piece_elements)
    : engine_(engine),
      inbound_{"optimizer state in", Stream::create(engine.device())},
      outbound_{"optimizer state out", Stream::create(engine.device())},
      piece_elements_(piece_elements),
      slots_(Region::zeros(engine.device(), bytes(piece_elements))->flat().view({kSlots, -1})) {
  require(piece_elements > 0, "StateWindow: expected pieces of at least one element");
  freed_.fill(engine.compute().record());
}

void StateWindow::begin_pass() {
  // A GPU's copy engine serves one stream for as long as that has work, so this pass could starve
  // weights that are being copied in. It waits for them, unless they may come from a slow disk.
  if (engine_.disk_bytes() == 0) inbound_.stream.wait(engine_.inbound().record());
  for (const auto& [region, state] : served_) inbound_.stream.wait(state->last_move());
}

void StateWindow::visit(const std::vector<Tensor>& parts,
                        const std::function<void(const std::vector<Tensor>&)>& work) {
  visit_parts(parts, std::vector<bool>(parts.size(), true), work);
}

void StateWindow::visit_parts(const std::vector<Tensor>& parts, const std::vector<bool>& written,
                              const std::function<void(const std::vector<Tensor>&)>& work) {
  std::vector<Tensor> on_device = parts;
  std::map<size_t, FlatTensors*> offloaded;
  Event loaded;
  Range place;
  inbound_.stream.wait(freed_[next_slot_]);
  for (size_t i = 0; i < parts.size(); ++i) {
    if (is_resident(parts[i]) || parts[i].numel() == 0) continue;
    const int64_t size = parts[i].element_size();
    const bool aligned = std::ssize(offloaded) < kAlignedParts;
    place = Range{0, parts[i].numel() * size}.shifted(
        round_up(place.end, aligned ? FlatTensors::kAlignment : size));
    require(place.end <= slots_.size(1), "StateWindow: the piece is larger than a slot");
    FlatTensors* state = offloaded[i] = served_.at(Region::of(parts[i]));
    on_device[i] = part_of(slots_[next_slot_], place).view(parts[i].scalar_type());
    loaded = engine_.copy(inbound_, {}, on_device[i], state->stored_twin(parts[i]));
  }
  engine_.compute().wait(loaded);
  work(on_device);
  if (offloaded.empty()) return;

  Event worked = freed_[next_slot_] = engine_.compute().record();
  for (const auto& [i, state] : offloaded) {
    if (!written[i]) continue;
    freed_[next_slot_] = engine_.copy(outbound_, std::exchange(worked, {}),
                                      state->stored_twin(parts[i]), on_device[i]);
  }
  for (const auto& [i, state] : offloaded) state->store_written(freed_[next_slot_]);
  next_slot_ = (next_slot_ + 1) % kSlots;
}

}  // namespace ebb
