#include "kernels/grouped_products.h"

#include "core/cuda/runtime.h"
#include "kernels/hopper_products.h"
#include "kernels/launch.h"
#include "kernels/products.h"
#include "kernels/swiglu.h"

namespace ebb {

namespace {

namespace hopper = cuda::detail;

std::optional<hopper::Matmul> grouped_matmul(const Tensor& x, const Tensor& weights,
                                             const Tensor& ends, const Tensor& biases = {}) {
  if (!weights.is_contiguous() && !weights.mT().is_contiguous()) return std::nullopt;
  if (biases.defined() && !biases.is_contiguous()) return std::nullopt;
  auto matmul = detail::hopper_matmul({{{x, weights[0]}}, biases});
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
  Tensor out = at::empty({x.size(0), weights.size(1)}, x.options());
  if (const auto matmul = grouped_matmul(x, weights, ends_, biases)) {
    hopper::matmul(cuda::current_stream(), *matmul, out.data_ptr());
    return out;
  }
  const std::vector<Tensor> inputs = split(x);
  const std::vector<Tensor> outputs = split(out);
  for (int64_t run = 0; run < std::ssize(inputs); ++run) {
    if (inputs[run].numel() == 0) continue;
    outputs[run].copy_(
        ebb::linear(inputs[run], weights[run], biases.defined() ? biases[run] : Tensor()));
  }
  return out;
}

detail::Gated RowRuns::linear_swiglu(const Tensor& x, const Tensor& weights,
                                     bool keeps_gate_up) const {
  const auto matmul = grouped_matmul(x, weights, ends_);
  if (!matmul || matmul->transposed || matmul->outputs() % 16 != 0) {
    const Tensor gate_up = linear(x, weights);
    return {swiglu(gate_up), gate_up};
  }
  return detail::swiglu_on_hopper(*matmul, x.options(), keeps_gate_up);
}

Tensor RowRuns::linear_swiglu_backward(const Tensor& grad, const Tensor& weights,
                                       const Tensor& gate_up) const {
  const auto matmul = grouped_matmul(grad, weights, ends_);
  if (!matmul || !matmul->transposed) return swiglu_backward(linear(grad, weights), gate_up);
  return detail::swiglu_backward_on_hopper(*matmul, gate_up);
}

void RowRuns::accumulate(const Tensor& total, const Tensor& grad, const Tensor& x) const {
  const auto left = detail::hopper_matrix(grad);
  const auto right = detail::hopper_matrix(x);
  if (left && right && total.scalar_type() == at::kFloat && total.is_contiguous() &&
      reinterpret_cast<uintptr_t>(address_of(total)) % 16 == 0) {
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
