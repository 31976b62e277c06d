#include "optim/schedule.h"

#include <cmath>
#include <numbers>

namespace ebb {

double RateSchedule::at(int64_t step, int64_t total_steps) const {
  const auto ratio = [](int64_t part, int64_t whole) {
    return static_cast<double>(part) / static_cast<double>(whole);
  };
  const int64_t warmup =
      warmup_ratio > 0 ? std::llround(std::ceil(warmup_ratio * static_cast<double>(total_steps)))
                       : warmup_steps;
  if (step <= warmup) return peak * ratio(step, warmup);
  if (decay == Decay::kConstant) return peak;
  const double done = ratio(step - 1 - warmup, total_steps - warmup);
  const double left =
      decay == Decay::kLinear ? 1 - done : (1 + std::cos(std::numbers::pi * done)) / 2;
  return least + (peak - least) * left;
}

}  // namespace ebb
