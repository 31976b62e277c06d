// The compact forms of optimizer state, for single values. The CPU and the GPU kernel share them.
// docs/checkpoints.md specifies these formats, so they must not change.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/random.h"

namespace ebb::cuda::detail {

constexpr uint32_t bits_of(float value) { return __builtin_bit_cast(uint32_t, value); }
constexpr float float_of(uint32_t bits) { return __builtin_bit_cast(float, bits); }

/// An fp32 main weight as the bits of the nearest bf16, and what is left of its own bits. Ties
/// round away from zero, because rounding them to even would leave 65,537 remainders.
struct SplitWeight {
  static constexpr SplitWeight of(float main) {
    const bool is_nan = (bits_of(main) & 0x7FFFFFFF) > 0x7F800000;
    const uint32_t bits = is_nan ? 0x7FC00000 : bits_of(main);
    return {static_cast<uint16_t>((bits + 0x8000) >> 16), static_cast<int16_t>(bits)};
  }

  constexpr float joined() const { return float_of((uint32_t{weight} << 16) + remainder); }

  uint16_t weight;
  int16_t remainder;
};

/// Two random fractions of 16 bits, with which the moments of one element are rounded
/// stochastically. The defaults round to the nearest.
struct RoundingNoise {
  /// It depends on the updated weight and not on the element's index, which differs between
  /// parallel layouts.
  static constexpr RoundingNoise of(int64_t step, float weight) {
    const uint64_t bits =
        RandomKey{static_cast<uint64_t>(step) << 32}.at(bits_of(weight) >> 16).bits;
    return {static_cast<uint32_t>(bits & 0xFFFF), static_cast<uint32_t>(bits >> 48)};
  }

  uint32_t mean = 0x8000;
  uint32_t square = 0x8000;
};

constexpr uint16_t round_to_bf16(float value, uint32_t noise) {
  return static_cast<uint16_t>((bits_of(value) + noise) >> 16);
}

/// This many neighbouring elements of a tensor share a MomentScale.
constexpr int kMomentBlock = 16;

/// Gives the 8-bit codes of a block their meaning.
///
/// A second moment's code is a step on an even grid of fp32 bit patterns, which is nearly
/// logarithmic, from the block's largest value down to its smallest. A first moment is divided by
/// the root of its second moment before it is quantized linearly. That ratio is Adam's update, so
/// elements with small gradients are as precise as their large neighbours.
struct MomentScale {
  static constexpr uint32_t kLeastSquare = 0x00800000;  // Subnormal values count as zero.
  static constexpr uint32_t kMostSquare = 0x7F7F0000;
  static constexpr uint32_t kSquareSteps = 254;
  static constexpr int kStepShift = 13;
  static constexpr int kRatioShift = 21;
  static constexpr int32_t kLeastRatio = (127 - 50) << 2;  // 2^-50, in quarters of an octave.

  /// What an element contributes to the largest and to the smallest second moment of its block.
  static constexpr uint32_t as_largest(float square) {
    return std::clamp(bits_of(square), +kLeastSquare, +kMostSquare);
  }
  static constexpr uint32_t as_smallest(float square) {
    return bits_of(square) < kLeastSquare ? kMostSquare : as_largest(square);
  }

  static constexpr MomentScale for_squares(uint32_t largest, uint32_t smallest) {
    const uint32_t top = (largest + 0xFFFF) & 0xFFFF0000;
    const uint32_t unit = kSquareSteps << kStepShift;
    const uint32_t step = (top - std::min(smallest, top) + unit - 1) / unit;
    return {top | std::clamp(step, 1U, 255U) << 8};
  }

  constexpr MomentScale with_largest_ratio(float ratio) const {
    const auto quarters =
        static_cast<int32_t>((bits_of(ratio) + (1 << kRatioShift) - 1) >> kRatioShift);
    return {bits | static_cast<uint32_t>(std::clamp(quarters - kLeastRatio, 0, 255))};
  }

  constexpr uint8_t square_code(float square, uint32_t noise) const {
    if (bits_of(square) < kLeastSquare) return 0;
    const uint32_t dither = (step() >> kStepShift) * noise >> (16 - kStepShift);
    return 255 - std::min((top() - as_largest(square) + dither) / step(), +kSquareSteps);
  }
  constexpr float square(uint8_t code) const {
    return code == 0 ? 0 : float_of(top() - (255 - code) * step());
  }

  constexpr int8_t ratio_code(float ratio, uint32_t noise) const {
    const float code = ratio / ratio_unit() + static_cast<float>(noise) * 0x1p-16F;
    return static_cast<int8_t>(static_cast<int>(std::clamp(code + 127, 0.0F, 254.0F)) - 127);
  }
  constexpr float ratio(int8_t code) const { return static_cast<float>(code) * ratio_unit(); }

  constexpr uint32_t top() const { return bits & 0xFFFF0000; }
  constexpr uint32_t step() const { return (bits >> 8 & 0xFF) << kStepShift; }
  constexpr float ratio_unit() const {
    return float_of(((bits & 0xFF) + kLeastRatio) << kRatioShift) * (1.0F / 127);
  }

  uint32_t bits;
};

}  // namespace ebb::cuda::detail
