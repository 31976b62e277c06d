#pragma once

#include "parallel/group.h"

namespace ebb {

/// One microbatch on one stage.
struct StagePass {
  Tensor input;  ///< Where the previous stage's output is received. Undefined on the first.
  std::function<Tensor()> forward;  ///< Gives the next stage's input, or on the last the loss.
};

struct StageWork {
  int64_t microbatches = 0;  ///< All stages have as many. Their shapes may differ.
  std::function<StagePass(int64_t index)> prepare;
  /// `grad` is undefined on the last stage. Without this, microbatches only go forward.
  std::function<void(const Tensor& output, const Tensor& grad, bool last_microbatch)> backward;
  at::ScalarType grad_dtype = at::kFloat;  ///< The dtype in which stages send gradients.
  /// If set, it is asked before each microbatch. All stages must first get false for the same one,
  /// and then finish only those that they have started.
  std::function<bool()> goes_on;
};

/// Runs the 1F1B schedule, in which stage s of p keeps at most p - s microbatches in flight.
void run_pipeline(const Group& stages, const StageWork& work);

}  // namespace ebb
