#pragma once

#include <c10/util/intrusive_ptr.h>

#include <memory>

#include "parallel/placement.h"

namespace c10d {
class Store;
}

namespace ebb::detail {

/// Tells every rank of a stop signal that any of them receives, and lets them leave a long pass
/// early. A pass is a loop that all ranks enter together: over microbatches, or over decode bursts.
///
/// Ranks that run collectives with each other within a pass must leave it at the same iteration.
/// Asking each other at every iteration would stall the GPUs, so a background thread agrees on the
/// iteration through the store, and only after a signal. Each rank publishes how far it has come
/// and waits there. Then it goes on as far as the furthest rank of its group, and leaves.
class StopRelay {
 public:
  /// Every rank makes one, after the ranks have met and before their first pass. A process has at
  /// most one at a time. Without one, passes always run to their end. `store` must hold no keys of
  /// an earlier attempt, and may be null in a job of one rank.
  StopRelay(const Placement& placement, const c10::intrusive_ptr<c10d::Store>& store);
  ~StopRelay();
  StopRelay(const StopRelay&) = delete;
  StopRelay& operator=(const StopRelay&) = delete;

  /// Ranks that give the same `group` run the same iterations of this pass, and leave it together.
  static void begin_pass(int group);

  /// Call before each iteration. Once it has returned false, it does so for the rest of the pass.
  static bool next_iteration();

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ebb::detail
