#pragma once

#include <functional>
#include <vector>

#include "core/device.h"

namespace ebb {

/// Lets an optimizer work on state that is offloaded, one piece at a time.
class StateStreamer {
 public:
  virtual ~StateStreamer() = default;

  /// The most elements that a part may have.
  virtual int64_t piece_elements() const = 0;

  /// Call before each pass over the state. Within one, no element may be visited twice.
  virtual void begin_pass() = 0;

  /// Calls `work` with device tensors that stand for `parts`, which are fp32 slices of the
  /// optimizer's state, or undefined. What it writes to them is kept. It does not block the host.
  virtual void visit(const std::vector<Tensor>& parts,
                     const std::function<void(const std::vector<Tensor>&)>& work) = 0;

  /// The same for parts of any dtype, with at most 12 bytes for each of `piece_elements` in all.
  /// Only the parts that are `written` have to be kept.
  virtual void visit_parts(const std::vector<Tensor>& parts, const std::vector<bool>& /*written*/,
                           const std::function<void(const std::vector<Tensor>&)>& work) {
    visit(parts, work);
  }
};

}  // namespace ebb
