#include "kernels/grouped_products.h"

#include "core/cuda/runtime.h"
#include "kernels/products.h"

namespace ebb {
namespace {

/// LibTorch's grouped kernel is for bf16 on Hopper, in rows of whole 16 bytes.
bool suits_grouped_kernel(const Tensor& factor, int64_t out, int64_t in) {
  return factor.is_cuda() && factor.scalar_type() == at::kBFloat16 && out % 8 == 0 && in % 8 == 0 &&
         cuda::is_hopper();
}

}  // namespace

bool RowRuns::run_as_one(const Tensor& weights) {
  return suits_grouped_kernel(weights, weights.size(1), weights.size(2));
}

std::vector<Tensor> RowRuns::split(const Tensor& rows) const {
  if (host_sizes_.empty()) host_sizes_ = to_vector<int64_t>(sizes_);
  return rows.split_with_sizes(host_sizes_);
}

Tensor RowRuns::linear(const Tensor& x, const Tensor& weights) const {
  if (run_as_one(weights)) return at::_grouped_mm(x, weights.transpose(1, 2), ends_);
  std::vector<Tensor> runs = split(x);
  for (int64_t run = 0; run < std::ssize(runs); ++run) {
    runs[run] = ebb::linear(runs[run], weights[run]);
  }
  return at::cat(runs);
}

void RowRuns::accumulate(const Tensor& total, const Tensor& grad, const Tensor& x) const {
  if (suits_grouped_kernel(x, total.size(1), total.size(2))) {
    // The kernel leaves the output of an expert without tokens unwritten.
    total.add_(at::_grouped_mm(grad.t(), x, ends_).masked_fill_(sizes_.view({-1, 1, 1}) == 0, 0));
    return;
  }
  const std::vector<Tensor> grads = split(grad);
  const std::vector<Tensor> inputs = split(x);
  for (int64_t run = 0; run < std::ssize(inputs); ++run) {
    if (inputs[run].numel() > 0) accumulate_product(total[run], grads[run].t(), inputs[run]);
  }
}

}  // namespace ebb
