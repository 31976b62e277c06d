#include "kernels/compact_state.h"

#include <array>
#include <cmath>
#include <span>

#include "kernels/cuda/compact_state.h"

namespace ebb::detail {
namespace {

using namespace cuda::detail;

/// A flat tensor on the host, whose elements are read and written as `T`.
template <typename T>
struct Array {
  explicit Array(const Tensor& source) : tensor(source.cpu().contiguous()) {}
  Array(int64_t count, at::ScalarType dtype) : tensor(at::empty({count}, dtype)) {}

  T& operator[](int64_t index) const { return values[index]; }
  int64_t size() const { return tensor.numel(); }

  Tensor tensor;
  T* values = static_cast<T*>(tensor.data_ptr());
};

/// The 8-bit moments of a run of elements.
struct Codes {
  explicit Codes(const StoredMoments& stored)
      : ratios(stored.exp_avg), squares(stored.exp_avg_sq), scales(stored.scales) {}
  Codes(int64_t count, int64_t phase)
      : ratios(count, at::kChar),
        squares(count, at::kByte),
        scales(divide_up(phase + count, kMomentBlock), at::kInt) {}

  std::pair<float, float> decode(int64_t index, MomentScale scale) const {
    const float square = scale.square(squares[index]);
    return {scale.ratio(ratios[index]) * std::sqrt(square), square};
  }

  /// `mean`, `square` and `noise` start with the first of `elements`.
  MomentScale encode(Range elements, const float* mean, const float* square,
                     std::span<const RoundingNoise> noise) const {
    uint32_t largest = 0;
    uint32_t smallest = MomentScale::kMostSquare;
    for (int64_t i = 0; i < elements.size(); ++i) {
      largest = std::max(largest, MomentScale::as_largest(square[i]));
      smallest = std::min(smallest, MomentScale::as_smallest(square[i]));
    }
    MomentScale scale = MomentScale::for_squares(largest, smallest);
    std::array<float, kMomentBlock> ratio{};
    float largest_ratio = 0;
    for (int64_t i = 0; i < elements.size(); ++i) {
      const uint8_t code = scale.square_code(square[i], noise[i].square);
      squares[elements.begin + i] = code;
      ratio[i] = code == 0 ? 0 : mean[i] / std::sqrt(scale.square(code));
      largest_ratio = std::max(largest_ratio, std::abs(ratio[i]));
    }
    scale = scale.with_largest_ratio(largest_ratio);
    for (int64_t i = 0; i < elements.size(); ++i) {
      ratios[elements.begin + i] = scale.ratio_code(ratio[i], noise[i].mean);
    }
    return scale;
  }

  Range block(int64_t index, int64_t phase) const {
    return Range{0, kMomentBlock}
        .shifted(index * kMomentBlock - phase)
        .intersect({0, ratios.size()});
  }

  StoredMoments stored(int64_t phase) const {
    return {ratios.tensor, squares.tensor, scales.tensor, phase};
  }

  Array<int8_t> ratios;
  Array<uint8_t> squares;
  Array<MomentScale> scales;
};

std::vector<RoundingNoise> noise_for(int64_t count, const Tensor& weights, int64_t step) {
  std::vector<RoundingNoise> noise(count);
  if (!weights.defined()) return noise;
  const Array<float> values(weights.to(at::kFloat));
  for (int64_t i = 0; i < count; ++i) noise[i] = RoundingNoise::of(step, values[i]);
  return noise;
}

}  // namespace

Tensor join_weights(const Tensor& weights, const Tensor& remainders) {
  const Array<uint16_t> high(weights);
  const Array<int16_t> low(remainders);
  const Array<float> main(high.size(), at::kFloat);
  for (int64_t i = 0, count = main.size(); i < count; ++i) {
    main[i] = SplitWeight{high[i], low[i]}.joined();
  }
  return main.tensor;
}

std::pair<Tensor, Tensor> split_weights(const Tensor& main_weights) {
  const Array<float> main(main_weights);
  const Array<uint16_t> high(main.size(), at::kBFloat16);
  const Array<int16_t> low(main.size(), at::kShort);
  for (int64_t i = 0, count = main.size(); i < count; ++i) {
    const SplitWeight split = SplitWeight::of(main[i]);
    high[i] = split.weight;
    low[i] = split.remainder;
  }
  return {high.tensor, low.tensor};
}

Tensor remainders_between(const Tensor& weights, const Tensor& main_weights) {
  const auto bits = [](const Tensor& values) {
    return values.to(at::kCPU, at::kFloat).view(at::kInt).to(at::kLong);
  };
  return (bits(main_weights) - bits(weights)).clamp(INT16_MIN, INT16_MAX).to(at::kShort);
}

void StoredMoments::copy_from(const StoredMoments& source) const {
  exp_avg.copy_(source.exp_avg);
  exp_avg_sq.copy_(source.exp_avg_sq);
  if (scales.defined()) scales.copy_(source.scales);
}

StoredMoments StoredMoments::part(Range elements) const {
  const Range places = elements.shifted(phase);
  const Range blocks{places.begin / kMomentBlock, divide_up(places.end, kMomentBlock)};
  return {part_of(exp_avg, elements), part_of(exp_avg_sq, elements),
          scales.defined() ? part_of(scales, blocks) : scales, places.begin % kMomentBlock};
}

std::pair<Tensor, Tensor> decode_moments(const StoredMoments& stored) {
  if (!stored.scales.defined()) {
    return {stored.exp_avg.to(at::kCPU, at::kFloat), stored.exp_avg_sq.to(at::kCPU, at::kFloat)};
  }
  const Codes codes(stored);
  const Array<float> mean(codes.ratios.size(), at::kFloat);
  const Array<float> square(mean.size(), at::kFloat);
  for (int64_t i = 0, count = mean.size(); i < count; ++i) {
    std::tie(mean[i], square[i]) = codes.decode(i, codes.scales[(stored.phase + i) / kMomentBlock]);
  }
  return {mean.tensor, square.tensor};
}

StoredMoments encode_moments(const Tensor& exp_avg, const Tensor& exp_avg_sq,
                             const StoredMoments& like, const Tensor& weights, int64_t step) {
  if (like.exp_avg.scalar_type() == at::kFloat) return {exp_avg, exp_avg_sq};
  const Array<float> mean(exp_avg);
  const Array<float> square(exp_avg_sq);
  const int64_t count = mean.size();
  const std::vector<RoundingNoise> noise = noise_for(count, weights, step);
  if (!like.scales.defined()) {
    const Array<uint16_t> short_mean(count, at::kBFloat16);
    const Array<uint16_t> short_square(count, at::kBFloat16);
    for (int64_t i = 0; i < count; ++i) {
      short_mean[i] = round_to_bf16(mean[i], noise[i].mean);
      short_square[i] = round_to_bf16(square[i], noise[i].square);
    }
    return {short_mean.tensor, short_square.tensor};
  }
  const Codes codes(count, like.phase);
  for (int64_t index = 0; index < codes.scales.size(); ++index) {
    const Range block = codes.block(index, like.phase);
    codes.scales[index] = codes.encode(block, &mean[block.begin], &square[block.begin],
                                       std::span(noise).subspan(block.begin));
  }
  return codes.stored(like.phase);
}

StoredMoments regroup_codes(const Tensor& exp_avg, const Tensor& exp_avg_sq,
                            const Tensor& element_scales, int64_t phase) {
  const Array<MomentScale> scales(element_scales);
  const Codes codes(scales.size(), phase);
  codes.ratios.tensor.copy_(exp_avg);
  codes.squares.tensor.copy_(exp_avg_sq);
  for (int64_t index = 0; index < codes.scales.size(); ++index) {
    const Range block = codes.block(index, phase);
    const MomentScale first = codes.scales[index] = scales[block.begin];
    const auto is_first = [&](MomentScale scale) {
      return scale.bits == first.bits || scale.bits == 0;
    };
    if (std::all_of(&scales[block.begin], &scales[block.begin] + block.size(), is_first)) continue;
    std::array<float, kMomentBlock> mean{};
    std::array<float, kMomentBlock> square{};
    for (int64_t i = 0; i < block.size(); ++i) {
      std::tie(mean[i], square[i]) = codes.decode(block.begin + i, scales[block.begin + i]);
    }
    codes.scales[index] =
        codes.encode(block, mean.data(), square.data(), std::array<RoundingNoise, kMomentBlock>());
  }
  return codes.stored(phase);
}

}  // namespace ebb::detail
