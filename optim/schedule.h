#pragma once

#include <cstdint>

namespace ebb {

/// A learning rate over a job's steps: a linear warm-up to `peak`, then a decay towards `least`.
struct RateSchedule {
  enum class Decay { kConstant, kLinear, kCosine };

  double peak = 0;
  double least = 0;
  Decay decay = Decay::kConstant;
  int64_t warmup_steps = 0;
  double warmup_ratio = 0;  ///< Above 0, the warm-up is this share of the steps, rounded up.

  /// `step` counts from 1. No step is wasted: the warm-up starts above 0, and the decay would reach
  /// `least` one step after the last.
  double at(int64_t step, int64_t total_steps) const;
};

}  // namespace ebb
