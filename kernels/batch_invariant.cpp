#include "kernels/batch_invariant.h"

#include <ATen/Parallel.h>

#include <array>
#include <bit>
#include <numeric>

#include "core/arithmetic.h"

namespace ebb::detail {
namespace {

/// Every sixteenth product goes to the same partial sum, which lets the compiler vectorise the
/// loop.
float dot(const float* left, const float* right, int64_t count) {
  constexpr int64_t kLanes = 16;
  std::array<float, kLanes> sums{};
  const int64_t whole = count / kLanes * kLanes;
  for (int64_t first = 0; first < whole; first += kLanes) {
#pragma GCC unroll 16
    for (int64_t i = 0; i < kLanes; ++i) sums[i] += left[first + i] * right[first + i];
  }
  for (int64_t i = whole; i < count; ++i) sums[i - whole] += left[i] * right[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

}  // namespace

Tensor invariant_linear(const Tensor& x, const Tensor& weight) {
  constexpr int64_t kOutputsAtOnce = 32;  // Their weights stay in the cache for all the rows.
  const Tensor inputs = x.to(at::kFloat).contiguous();
  const int64_t depth = x.size(1);
  const int64_t outputs = weight.size(0);
  Tensor out = at::empty({x.size(0), outputs}, inputs.options());
  at::parallel_for(0, divide_up(outputs, kOutputsAtOnce), 1, [&](int64_t begin, int64_t end) {
    for (int64_t first = begin * kOutputsAtOnce; first < end * kOutputsAtOnce;
         first += kOutputsAtOnce) {
      const Tensor own = weight.slice(0, first, first + kOutputsAtOnce).to(at::kFloat).contiguous();
      const auto* weights = own.const_data_ptr<float>();
      for (int64_t row = 0; row < x.size(0); ++row) {
        const float* input = inputs.const_data_ptr<float>() + row * depth;
        float* results = out.data_ptr<float>() + row * outputs + first;
        for (int64_t i = 0; i < own.size(0); ++i)
          results[i] = dot(input, weights + i * depth, depth);
      }
    }
  });
  return out;
}

Tensor row_sums(const Tensor& rows, bool batch_invariant) {
  if (!batch_invariant) return rows.sum(1, /*keepdim=*/true);
  const int64_t padding =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(rows.size(1))) - rows.size(1);
  Tensor sums = padding > 0 ? at::constant_pad_nd(rows, {0, padding}) : rows;
  while (sums.size(1) > 1) {
    const std::vector<Tensor> halves = sums.chunk(2, 1);
    sums = halves[0] + halves[1];
  }
  return sums;
}

Tensor map_rows(const Tensor& rows, bool batch_invariant,
                const std::function<Tensor(const Tensor&)>& function) {
  if (!batch_invariant || rows.is_cuda() || rows.size(0) <= 1) return function(rows);
  std::vector<Tensor> each = rows.split(1);
  for (Tensor& row : each) row = function(row);
  return at::cat(each);
}

}  // namespace ebb::detail
