#include "kernels/grouped_products.h"

#include "core/cuda/runtime.h"
#include "kernels/batch_invariant.h"
#include "kernels/hopper_products.h"
#include "kernels/products.h"
#include "kernels/swiglu.h"

namespace ebb {

namespace {

namespace hopper = cuda::detail;

/// The product of some rows with one run's weights.
detail::Product product_of_run(detail::Product product, int64_t run, Range rows) {
  product.terms[0] = {part_of(product.terms[0].x, rows), product.terms[0].weight[run]};
  if (product.bias.defined()) product.bias = product.bias[run];
  if (product.fp8) {
    product.fp8->x_scales = part_of(product.fp8->x_scales, rows);
    product.fp8->weight_scales = product.fp8->weight_scales[run];
  }
  return product;
}

std::optional<hopper::Matmul> grouped_matmul(const detail::Product& product, const Tensor& ends) {
  const Tensor& weights = product.terms[0].weight;
  if (!weights.is_contiguous() && !weights.mT().is_contiguous()) return std::nullopt;
  if (product.bias.defined() && !product.bias.is_contiguous()) return std::nullopt;
  auto matmul = detail::hopper_matmul(product_of_run(product, 0, {0, product.terms[0].x.size(0)}));
  if (!matmul) return std::nullopt;
  matmul->groups = static_cast<int>(weights.size(0));
  matmul->group_ends = ends.const_data_ptr<int32_t>();
  matmul->terms[0].weight.rows *= matmul->groups;
  return matmul;
}

}  // namespace

bool RowRuns::run_as_one(const Tensor& weights) {
  return weights.is_cuda() && weights.scalar_type() == at::kBFloat16 && weights.size(1) % 8 == 0 &&
         weights.size(2) % 8 == 0 && cuda::is_hopper();
}

std::vector<Tensor> RowRuns::split(const Tensor& rows) const {
  if (host_sizes_.empty()) host_sizes_ = to_vector<int64_t>(sizes_);
  return rows.split_with_sizes(host_sizes_);
}

Tensor RowRuns::linear(const Tensor& x, const Tensor& weights) const {
  return linear(x, weights, /*biases=*/{});
}

Tensor RowRuns::linear(const Tensor& x, const Tensor& weights, const Tensor& biases) const {
  return compute({{{x, weights}}, biases});
}

detail::Gated RowRuns::linear_swiglu(const Tensor& x, const Tensor& weights,
                                     bool keeps_gate_up) const {
  return compute_swiglu({{{x, weights}}}, keeps_gate_up);
}

Tensor RowRuns::linear_swiglu_backward(const Tensor& grad, const Tensor& weights,
                                       const Tensor& gate_up) const {
  return compute_swiglu_backward({{{grad, weights}}}, gate_up);
}

Tensor RowRuns::compute(const detail::Product& product) const {
  const detail::ProductTerm& term = product.terms[0];
  Tensor out = at::empty({term.x.size(0), term.weight.size(1)}, product.result_options());
  if (const auto matmul = grouped_matmul(product, ends_)) {
    hopper::matmul(cuda::current_stream(), *matmul, out.data_ptr());
    return out;
  }
  int64_t run = 0;
  Range rows;
  for (const Tensor& own : split(out)) {
    rows = {rows.end, rows.end + own.size(0)};
    if (rows.size() > 0) own.copy_(detail::compute(product_of_run(product, run, rows)));
    ++run;
  }
  return out;
}

detail::Gated RowRuns::compute_swiglu(const detail::Product& product, bool keeps_gate_up) const {
  const auto matmul = grouped_matmul(product, ends_);
  if (!matmul || matmul->transposed || matmul->outputs() % 16 != 0) {
    const Tensor gate_up = compute(product);
    return {detail::map_rows(gate_up, product.batch_invariant, swiglu), gate_up};
  }
  return detail::swiglu_on_hopper(*matmul, product.result_options(), keeps_gate_up);
}

Tensor RowRuns::compute_swiglu_backward(const detail::Product& product,
                                        const Tensor& gate_up) const {
  const auto matmul = grouped_matmul(product, ends_);
  if (!matmul || (!matmul->transposed && !matmul->is_fp8())) {
    return swiglu_backward(compute(product), gate_up);
  }
  return detail::swiglu_backward_on_hopper(*matmul, gate_up);
}

void RowRuns::accumulate(const Tensor& total, const Tensor& grad, const Tensor& x) const {
  const auto left = detail::hopper_matrix(grad);
  const auto right = detail::hopper_matrix(x);
  if (left && right && detail::is_aligned_fp32(total)) {
    return hopper::accumulate_grouped(cuda::current_stream(), *left, *right,
                                      static_cast<int>(total.size(0)),
                                      ends_.const_data_ptr<int32_t>(), total.data_ptr<float>());
  }
  const std::vector<Tensor> grads = split(grad);
  const std::vector<Tensor> inputs = split(x);
  for (int64_t run = 0; run < std::ssize(inputs); ++run) {
    if (inputs[run].numel() > 0) accumulate_product(total[run], grads[run].t(), inputs[run]);
  }
}

void RowRuns::accumulate_sums(const Tensor& total, const Tensor& grad) const {
  // A matmul with ones sums in fp32 and in a fixed order. The kernel takes no fewer columns.
  constexpr int64_t kColumns = 8;
  const Tensor sums =
      at::zeros({total.size(0), total.size(1), kColumns}, total.options().dtype(at::kFloat));
  accumulate(sums, grad, grad.new_ones({grad.size(0), kColumns}));
  total.add_(sums.select(2, 0));
}

}  // namespace ebb
