#pragma once

#include "core/device.h"
#include "core/random.h"

namespace ebb {

/// Fills a contiguous tensor with normal random numbers that depend only on `key` and the element's
/// index.
void fill_normal(const Tensor& tensor, RandomKey key, double deviation);

}  // namespace ebb
