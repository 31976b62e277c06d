#include "memory/memory_manager.h"

#include "core/log.h"

namespace ebb {

void MemoryManager::offload(State state) {
  if (!resident(state)) {
    return log::info("ignored a repeated call to offload the ", state_name(state));
  }
  move_out(state);
  offloaded_.insert(state);
}

void MemoryManager::onload(State state) {
  if (resident(state)) {
    return log::info("ignored a repeated call to onload the ", state_name(state));
  }
  move_in(state);
  offloaded_.erase(state);
}

int64_t MemoryManager::resident_bytes() const {
  int64_t bytes = 0;
  for (const State state : kOrderIn) {
    for (const Region* region : regions(state)) bytes += region->resident() ? region->bytes() : 0;
  }
  return bytes;
}

std::set<const Region*> MemoryManager::weight_regions(const ParameterSet& parameters) {
  std::set<const Region*> found;
  for (const Parameter& parameter : parameters) found.insert(Region::of(parameter.weight));
  found.erase(nullptr);
  return found;
}

}  // namespace ebb
