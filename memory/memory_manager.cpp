#include "memory/memory_manager.h"

#include "core/log.h"
#include "memory/layer_window.h"

namespace ebb {

void MemoryManager::offload(State state) {
  if (!resident(state)) {
    return log::info("ignored a repeated call to offload the ", state_name(state));
  }
  if (layer_window_) layer_window_->settle();
  state == State::kLayerWindow&& layer_window_ ? layer_window_->close() : move_out(state);
  offloaded_.insert(state);
}

void MemoryManager::onload(State state) {
  if (resident(state)) {
    return log::info("ignored a repeated call to onload the ", state_name(state));
  }
  if (layer_window_) layer_window_->settle();
  state == State::kLayerWindow&& layer_window_ ? layer_window_->open() : move_in(state);
  offloaded_.erase(state);
}

int64_t MemoryManager::resident_bytes() const {
  int64_t bytes = 0;
  for (const State state : kOrderIn) {
    for (const Region* region : regions(state)) bytes += region->resident() ? region->bytes() : 0;
  }
  return bytes;
}

void MemoryManager::store_weights_on_disk() const {
  for (FlatTensors* holder : detail::holders_of(regions(State::kWeights))) holder->store_on_disk();
}

void MemoryManager::adopt_layer_window(std::shared_ptr<detail::LayerWindow> window,
                                       bool streams_weights) {
  layer_window_ = std::move(window);
  offloaded_.insert(State::kLayerWindow);
  if (!streams_weights) return;
  // A sharded store would need a collective for each layer, and so the ranks in lockstep.
  for (FlatTensors* holder : detail::holders_of(regions(State::kWeights))) {
    holder->store_whole();
    holder->allocate_store();
  }
  offload(State::kWeights);
}

std::set<const Region*> MemoryManager::layer_window_regions() const {
  return layer_window_ ? layer_window_->regions() : std::set<const Region*>();
}

std::set<const Region*> MemoryManager::weight_regions(const ParameterSet& parameters) {
  std::set<const Region*> found;
  for (const Parameter& parameter : parameters) found.insert(Region::of(parameter.weight));
  std::erase_if(found,
                [](const Region* region) { return region == nullptr || region->is_placeholder; });
  return found;
}

}  // namespace ebb
