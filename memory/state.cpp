#include "memory/state.h"

#include <algorithm>

namespace ebb {

std::string state_name(State state) {
  constexpr std::array kNames = {"weights",  "grad buffers",   "main weights", "optimizer states",
                                 "KV cache", "inference copy", "layer window"};
  return kNames.at(static_cast<size_t>(state));
}

bool Phase::uses(const Need& need) const { return std::ranges::find(needs, need) != needs.end(); }

}  // namespace ebb
