#pragma once

#include <set>
#include <vector>

#include "core/parameter.h"
#include "core/region.h"
#include "memory/state.h"

namespace ebb {

namespace detail {
class LayerWindow;
}

/// Moves one role's state off the device and back. Neither move blocks the host: compute queued
/// before a move out still finds the state, and compute queued after a move in waits for it.
class MemoryManager {
 public:
  MemoryManager() = default;
  virtual ~MemoryManager() = default;
  MemoryManager(const MemoryManager&) = delete;
  MemoryManager& operator=(const MemoryManager&) = delete;

  /// A repeated call is logged and ignored.
  void offload(State state);
  void onload(State state);

  bool resident(State state) const { return !offloaded_.contains(state); }

  /// The regions that hold this kind of state. Empty if the role has none.
  virtual std::set<const Region*> regions(State state) const = 0;

  /// The bytes of the regions that are on the device now.
  int64_t resident_bytes() const;

  /// Null unless the role streams its layers. The window opens and closes as State::kLayerWindow.
  detail::LayerWindow* layer_window() const { return layer_window_.get(); }

  /// Puts the stores of the weights on the copy engine's disk. Call it before they first leave.
  void store_weights_on_disk() const;

 protected:
  virtual void move_out(State state) = 0;
  virtual void move_in(State state) = 0;

  static std::set<const Region*> weight_regions(const ParameterSet& parameters);

  /// Takes charge of a closed window. With `streams_weights`, the weights leave now.
  void adopt_layer_window(std::shared_ptr<detail::LayerWindow> window, bool streams_weights);
  std::set<const Region*> layer_window_regions() const;

 private:
  std::set<State> offloaded_;
  std::shared_ptr<detail::LayerWindow> layer_window_;
};

}  // namespace ebb
