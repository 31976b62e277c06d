#include "kernels/fp8.h"

#include <numeric>

#include "core/error.h"
#include "kernels/grouped_products.h"
#include "kernels/norm.h"
#include "tests/support/devices.h"

namespace ebb::testing {
namespace {

using detail::Fp8Rows;
using detail::Product;
using detail::quantize_rows;

struct Shape {
  int64_t rows, inputs, outputs;
};

/// The truth is LibTorch's conversion to E4M3, and its matmul in fp64.
class Fp8 : public OnCpuAndHopper {
 protected:
  /// The rows' sizes differ by factors of up to 64.
  Tensor uneven(at::IntArrayRef shape, double scale = 1) const {
    const Tensor sizes =
        at::rand(shape.slice(0, shape.size() - 1), at::device(device)).mul(-6).exp2();
    return (random(shape, scale) * sizes.unsqueeze(-1)).to(at::kBFloat16);
  }

  static Tensor rounded(const Tensor& rows) {
    const Tensor exact = rows.to(at::kDouble);
    const Tensor scales =
        (exact.abs().amax(-1, true) / 448).log2().sub(1e-9).ceil().exp2().clamp_min(1e-30);
    return (exact / scales).to(at::kFloat).to(at::kFloat8_e4m3fn).to(at::kDouble) * scales;
  }

  /// They lie on both sides of the ends of tiles, and of the limits between the kernels.
  std::vector<Shape> shapes() const {
    std::vector<Shape> all = {{1, 16, 16}, {67, 208, 96}};
    if (device.is_cpu()) return all;
    all.insert(all.end(), {{8, 4112, 528},
                           {130, 1552, 3008},
                           {192, 80, 9728},
                           {256, 18944, 96},
                           {256, 528, 18016},
                           {509, 528, 400},
                           {1283, 144, 208},
                           {2900, 1040, 7216}});
    return all;
  }

  /// Each row must be near its own truth, however small it is beside the others.
  static ::testing::AssertionResult rows_close(const Tensor& actual, const Tensor& truth,
                                               double tolerance) {
    const Tensor sizes = truth.norm(2, {-1}, true);
    return close(actual / sizes, truth / sizes, tolerance);
  }
};
INSTANTIATE_ON_DEVICES(Fp8);

TEST_P(Fp8, RowsRoundAsLibTorchDoesAtThePowerOfTwoThatFitsThem) {
  for (const int64_t width : {8, 136, 3584, 45'000}) {
    const Tensor rows = uneven({7, width}, 300);
    rows[0].zero_();
    rows[1].clamp_(-1, 1).select(0, width - 1).fill_(-448);  // It just fits a scale of 1.
    rows[2].clamp_(-1, 1).select(0, 3).fill_(450);
    const Fp8Rows quantized = quantize_rows(rows);
    EXPECT_TRUE(quantized.dequantized(at::kDouble).equal(rounded(rows))) << width;
    EXPECT_EQ(to_vector<float>(quantized.scales.narrow(0, 1, 2)), (std::vector<float>{1, 2}));
  }
}

TEST_P(Fp8, ARowThatIsNotFiniteStaysSo) {
  const Tensor rows = random({3, 64});
  rows[0][5] = INFINITY;
  rows[1][9] = NAN;
  const Fp8Rows weight = quantize_rows(random({16, 64}));
  const Tensor out = compute(Product::in_fp8(quantize_rows(rows), weight, at::kBFloat16));
  EXPECT_EQ(to_vector<int64_t>(out.isfinite().sum(1)), (std::vector<int64_t>{0, 0, 16}));
}

TEST_P(Fp8, TheNormQuantizesItsOwnOutput) {
  for (const int64_t width : {48, 3584, 5136}) {
    const Tensor x = random({9, width}, 5);
    const Residual residual{random({9, width})};
    const Tensor weight = uneven({1, width})[0];
    Fp8Rows quantized;
    const Normed normed = add_norm(x, residual, weight, {}, {}, &quantized);
    EXPECT_TRUE(same_bits(normed.normed, add_norm(x, residual, weight, {}, {}).normed));
    EXPECT_TRUE(quantized.dequantized(at::kDouble).equal(rounded(normed.normed))) << width;
  }
}

TEST_P(Fp8, TransposesKeepTheirValuesAndArePaddedWithZeros) {
  for (const std::vector<int64_t>& shape :
       {std::vector<int64_t>{1, 16}, {301, 208}, {3, 48, 144}}) {
    const Tensor values = uneven(shape);
    const Fp8Rows quantized = quantize_rows(values);
    const Tensor factors = at::rand_like(quantized.scales).mul(4).floor().exp2();
    const Tensor truth = (rounded(values) * factors.unsqueeze(-1)).mT();
    for (const Tensor& source : {values, quantized.codes}) {
      const Tensor result =
          detail::transpose_to_fp8({source, quantized.scales}, factors).dequantized(at::kDouble);
      ASSERT_EQ(result.size(-1), round_up(values.size(-2), 16));
      // Values that are tiny beside the largest of all rows lose further bits.
      EXPECT_TRUE(close(result.narrow(-1, 0, values.size(-2)), truth, 2e-4));
      EXPECT_FALSE(result.slice(-1, values.size(-2)).any().item<bool>());
    }
  }
}

TEST_P(Fp8, MatmulsApplyBothScalesBeforeTheBiasAndTheAdapters) {
  for (const auto [rows, inputs, outputs] : shapes()) {
    SCOPED_TRACE(concat(rows, " x ", inputs, " x ", outputs));
    const Tensor x = uneven({rows, inputs});
    const Tensor weight = uneven({outputs, inputs}, 8 / std::sqrt(inputs));
    Product product = Product::in_fp8(quantize_rows(x), quantize_rows(weight), at::kBFloat16);
    const Tensor truth = rounded(x).mm(rounded(weight).t());
    const auto halves = truth.chunk(2, 1);
    EXPECT_TRUE(rows_close(compute(product), truth, 0.015));
    for (const bool keeps_gate_up : {false, true}) {
      EXPECT_TRUE(rows_close(compute_swiglu(product, keeps_gate_up).out,
                             at::silu(halves[0]) * halves[1], 0.03));
    }
    const Tensor gate_up = random({rows, 2 * outputs});
    const Tensor leaf = gate_up.to(at::kDouble).requires_grad_();
    (at::silu(leaf.chunk(2, 1)[0]) * leaf.chunk(2, 1)[1]).backward(truth);
    EXPECT_TRUE(rows_close(compute_swiglu_backward(product, gate_up), leaf.grad(), 0.02));

    product.bias = random({outputs}, 0.3);
    truth.add_(product.bias);
    for (const int64_t rank : {32, 3}) {  // The kernels take the second only after padding.
      const auto& term = product.terms.emplace_back(
          random({rows, rank}), random({outputs / 2, rank}, 0.1), rank == 3 ? 0 : outputs / 2);
      truth.narrow(1, term.first_output, outputs / 2)
          .add_(term.x.to(at::kDouble).mm(term.weight.to(at::kDouble).t()));
      EXPECT_TRUE(rows_close(compute(product), truth, 0.015)) << rank;
    }
  }
}

TEST_P(Fp8, EachRunOfRowsTakesItsOwnWeightsAndScales) {
  for (const std::vector<int64_t>& sizes : {std::vector<int64_t>{3, 0, 70, 1}, {200, 129, 0, 64}}) {
    const RowRuns runs(upload(sizes, device));
    const Tensor x = uneven({std::accumulate(sizes.begin(), sizes.end(), int64_t{0}), 144});
    const Tensor weights = uneven({4, 224, 144});
    const Tensor biases = random({4, 224}, 0.1);
    std::vector<Tensor> parts = rounded(x).split_with_sizes(sizes);
    for (int64_t run = 0; run < 4; ++run) parts[run] = parts[run].mm(rounded(weights[run]).t());
    const Tensor truth = at::cat(parts);
    Product product = Product::in_fp8(quantize_rows(x), quantize_rows(weights), at::kBFloat16);
    EXPECT_TRUE(rows_close(runs.compute_swiglu(product, false).out,
                           at::silu(truth.chunk(2, 1)[0]) * truth.chunk(2, 1)[1], 0.03));
    product.bias = biases;
    EXPECT_TRUE(rows_close(runs.compute(product), truth + biases.repeat_interleave(runs.sizes(), 0),
                           0.015));
  }
}

TEST_P(Fp8, AWeightsGradientSumsOverTokensOfAnyScale) {
  std::vector<Shape> all = shapes();
  all.push_back({20'001, 32, 48});
  for (const auto [rows, inputs, outputs] : all) {
    const Tensor x = uneven({rows, inputs}, 30);
    const Tensor grad = uneven({rows, outputs}, 1e-7);
    if (rows > 1) grad[1].zero_();
    const Tensor truth = rounded(grad).t().mm(rounded(x));
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      const Tensor total = truth.to(dtype);
      accumulate_in_fp8(total, quantize_rows(grad), {x, quantize_rows(x).scales});
      EXPECT_TRUE(close(total, 2 * truth, 0.01)) << rows << " x " << inputs << " x " << outputs;
    }
  }
}

}  // namespace
}  // namespace ebb::testing
