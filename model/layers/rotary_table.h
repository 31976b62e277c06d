// The frequencies and the angles of rotary position embeddings, under each kind of scaling.
#pragma once

#include "core/device.h"
#include "model/config.h"

namespace ebb::detail {

/// How many pairs of columns are rotated in each head.
inline int64_t rotated_pairs(const RotaryConfig& rotary, int64_t head_size) {
  return static_cast<int64_t>(static_cast<double>(head_size) * rotary.rotated_share) / 2;
}

/// The frequency of each of `count` pairs of columns, in fp32 on the CPU.
Tensor rotary_frequencies(const RotaryConfig& rotary, int64_t count);

/// The result of `rotary_angles`, times the attention factor of YaRN or LongRoPE.
Tensor scaled_rotary_angles(const RotaryConfig& rotary, const Tensor& positions,
                            const Tensor& frequencies);

}  // namespace ebb::detail
