// DeepSeek-V3's choice of experts. It has no fused kernel. Its ATen operations read nothing on the
// host, so a CUDA graph can capture them.
#pragma once

#include "core/device.h"

namespace ebb::detail {

/// Each token's `per_token` best experts by `scores`, [tokens, experts], within its
/// `groups_per_token` best groups. A group counts by the sum of its two best scores.
Tensor choose_experts_in_groups(const Tensor& scores, int64_t per_token, int64_t groups,
                                int64_t groups_per_token);

}  // namespace ebb::detail
