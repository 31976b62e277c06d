#pragma once

#include "core/device.h"

namespace ebb {

/// x @ weight.T + bias. `bias` may be undefined.
Tensor linear(const Tensor& x, const Tensor& weight, const Tensor& bias = {});

/// total += a @ b. With 16-bit factors and an fp32 total, the matmul is never rounded to 16 bits.
void accumulate_product(const Tensor& total, const Tensor& a, const Tensor& b);

/// total[index[i]] += rows[i], in a fixed order, so that runs repeat bit for bit.
void accumulate_rows(const Tensor& total, const Tensor& index, const Tensor& rows);

}  // namespace ebb
