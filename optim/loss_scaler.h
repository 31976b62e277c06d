#pragma once

#include <cstdint>

namespace ebb {

struct LossScaleOptions {
  double initial = 65536;
  double least = 1;
  int64_t hysteresis = 2;  ///< The overflows that it takes to halve the scale.
  int64_t window = 1000;   ///< The clean steps in a row that it takes to double it.
};

/// The dynamic loss scale, which keeps fp16 gradients between underflow and overflow.
class LossScaler {
 public:
  explicit LossScaler(LossScaleOptions options) : options_(options), scale_(options.initial) {}

  double scale() const { return scale_; }

  /// Call once per optimizer step. After a halving each further overflow halves again, until a
  /// clean window has passed.
  void update(bool overflowed);

 private:
  LossScaleOptions options_;
  double scale_;
  int64_t overflows_ = 0;
  int64_t clean_steps_ = 0;
};

}  // namespace ebb
