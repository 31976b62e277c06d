#include "model/layers/rotary_table.h"

#include <cmath>
#include <numbers>

#include "kernels/rotary.h"

namespace ebb::detail {
namespace {

/// For each of `count` frequencies, how much of the stretch YaRN applies: from 0 to 1.
Tensor yarn_ramp(const RotaryConfig::Yarn& yarn, double theta, int64_t count) {
  const auto index_with = [&](double turns) {
    return static_cast<double>(count) *
           std::log(yarn.original_positions / (2 * std::numbers::pi * turns)) / std::log(theta);
  };
  const double fast = index_with(yarn.beta_fast);
  const double slow = index_with(yarn.beta_slow);
  const double first = std::max(yarn.truncate ? std::floor(fast) : fast, 0.0);
  const double last =
      std::min(yarn.truncate ? std::ceil(slow) : slow, static_cast<double>(2 * count - 1));
  return ((at::arange(count, at::kFloat) - first) / (last != first ? last - first : 1e-3))
      .clamp(0, 1);
}

}  // namespace

/// In fp32 throughout, as the models were trained with.
Tensor rotary_frequencies(const RotaryConfig& rotary, int64_t count) {
  const Tensor plain = at::pow(rotary.theta, at::arange(count, at::kFloat) / count).reciprocal();
  plain.slice(0, static_cast<int64_t>(static_cast<double>(count) * rotary.kept_frequency_share))
      .zero_();
  if (const auto& lists = rotary.long_rope) {
    return plain / at::tensor(lists->uses_long_factors ? lists->long_factors : lists->short_factors,
                              at::kDouble)
                       .to(at::kFloat);
  }
  Tensor stretched = plain / rotary.factor;
  if (rotary.yarn) return at::lerp(plain, stretched, yarn_ramp(*rotary.yarn, rotary.theta, count));
  if (!rotary.bands) return stretched;
  const auto [low, high, original_positions] = *rotary.bands;
  const Tensor turns = plain * (original_positions / (2 * std::numbers::pi));
  return at::lerp(stretched, plain, ((turns - low) / (high - low)).clamp(0, 1));
}

Tensor scaled_rotary_angles(const RotaryConfig& rotary, const Tensor& positions,
                            const Tensor& frequencies) {
  Tensor cos_sin = rotary_angles(positions, frequencies);
  // The rotation is linear in the cosines and sines, so scaling them scales the queries and keys.
  if (rotary.yarn) cos_sin.mul_(rotary.yarn->attention_factor);
  if (rotary.long_rope) cos_sin.mul_(rotary.long_rope->attention_factor);
  return cos_sin;
}

}  // namespace ebb::detail
