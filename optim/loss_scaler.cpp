#include "optim/loss_scaler.h"

#include <algorithm>

namespace ebb {

void LossScaler::update(bool overflowed) {
  if (overflowed) {
    clean_steps_ = 0;
    if (++overflows_ >= options_.hysteresis) scale_ = std::max(scale_ / 2, options_.least);
  } else if (++clean_steps_ == options_.window) {
    clean_steps_ = overflows_ = 0;
    scale_ *= 2;
  }
}

}  // namespace ebb
