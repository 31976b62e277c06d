#include "kernels/fp8.h"

#include <cmath>

#include "core/arithmetic.h"
#include "kernels/cuda/fp8.h"
#include "kernels/launch.h"
#include "kernels/row_chunks.h"

namespace ebb::detail {
namespace {

namespace format = cuda::detail;

Tensor codes_of(const Tensor& floats) { return floats.to(at::kFloat8_e4m3fn).view(at::kByte); }

/// The same arithmetic on a float's bits as the kernels' `fp8_scale`.
Tensor scales_for(const Tensor& largest) {
  constexpr int kExponentUnit = 1 << format::kFloatMantissaBits;
  const Tensor exponents = largest.view(at::kInt)
                               .add(format::kFp8RoundingCarry)
                               .floor_divide_(kExponentUnit)
                               .sub_(format::kFp8LargestExponent)
                               .clamp_min_(format::kLeastScaleExponent);
  return (exponents * kExponentUnit).view(at::kFloat).masked_fill_(~largest.isfinite(), NAN);
}

void quantize_reference(const Tensor& rows, const Fp8Rows& out) {
  for_row_chunks(rows.size(0), [&](Range own) {
    const Tensor floats = part_of(rows, own).to(at::kFloat);
    const Tensor scales = part_of(out.scales, own).copy_(scales_for(floats.abs().amax(1)));
    part_of(out.codes, own).copy_(codes_of(floats / scales.unsqueeze(1)));
  });
}

void transpose_reference(const ScaledRows& matrix, const Tensor& factors, const Fp8Rows& out) {
  const bool is_coded = matrix.values.scalar_type() == at::kByte;
  const Tensor scales = factors.defined() ? matrix.scales * factors : matrix.scales;
  const Tensor common = scales.max();
  out.scales.fill_(common);
  const Tensor ones = at::ones_like(scales);
  const Tensor multipliers = (is_coded ? scales : factors.defined() ? factors : ones) / common;
  const Tensor values = is_coded ? matrix.values.view(at::kFloat8_e4m3fn) : matrix.values;
  out.codes.zero_();
  for_row_chunks(values.size(-2), [&](Range own) {
    const auto rows_of = [&](const Tensor& all) { return all.slice(-2, own.begin, own.end); };
    rows_of(out.codes.mT())
        .copy_(codes_of(rows_of(values).to(at::kFloat) * rows_of(multipliers.unsqueeze(-1))));
  });
}

}  // namespace

Fp8Rows Fp8Rows::empty(at::IntArrayRef shape, at::Device device) {
  return {at::empty(shape, at::device(device).dtype(at::kByte)),
          at::empty(shape.slice(0, shape.size() - 1), at::device(device).dtype(at::kFloat))};
}

Tensor Fp8Rows::dequantized(at::ScalarType dtype) const {
  // A scale may lie outside the range of fp16.
  const at::ScalarType wide = dtype == at::kHalf ? at::kFloat : dtype;
  return codes.view(at::kFloat8_e4m3fn).to(wide).mul_(scales.unsqueeze(-1).to(wide)).to(dtype);
}

Fp8Rows quantize_rows(const Tensor& rows) {
  Fp8Rows out = Fp8Rows::empty(rows.sizes(), rows.device());
  if (!runs_on_gpu(rows)) {
    quantize_reference(rows.flatten(0, -2), {out.codes.flatten(0, -2), out.scales.flatten()});
    return out;
  }
  const Tensor dense = rows.contiguous();
  format::quantize_rows(launch_for("quantize_rows", {dense}), out.scales.numel(),
                        static_cast<int>(rows.size(-1)), address_of(dense),
                        out.codes.data_ptr<uint8_t>(), out.scales.data_ptr<float>());
  return out;
}

Fp8Rows transpose_to_fp8(const ScaledRows& matrix, const Tensor& factors) {
  const Tensor values = matrix.values.contiguous();
  std::vector<int64_t> shape = values.mT().sizes().vec();
  shape.back() = round_up(shape.back(), kFp8Alignment);
  Fp8Rows out = Fp8Rows::empty(shape, values.device());
  if (values.numel() == 0) return out;
  if (!runs_on_gpu(values)) {
    transpose_reference(matrix, factors, out);
    return out;
  }
  const bool is_coded = values.scalar_type() == at::kByte;
  const Tensor common = at::empty({}, out.scales.options());
  format::transpose_to_fp8(launch_for("transpose_to_fp8", {is_coded ? matrix.scales : values}),
                           {.matrices = static_cast<int>(matrix.scales.numel() / values.size(-2)),
                            .rows = static_cast<int>(values.size(-2)),
                            .columns = static_cast<int>(values.size(-1)),
                            .is_coded = is_coded,
                            .values = address_of(values),
                            .scales = matrix.scales.const_data_ptr<float>(),
                            .factors = static_cast<const float*>(address_of(factors)),
                            .common_scale = common.data_ptr<float>(),
                            .out_codes = out.codes.data_ptr<uint8_t>(),
                            .out_scales = out.scales.data_ptr<float>()});
  return out;
}

}  // namespace ebb::detail
