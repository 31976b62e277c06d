#pragma once

#include "kernels/fused_products.h"

namespace ebb {

/// Rows in runs, one run for each of several weights. A run may be empty.
class RowRuns {
 public:
  /// `sizes` is on the rows' device.
  explicit RowRuns(const Tensor& sizes) : sizes_(sizes), ends_(sizes.cumsum(0, at::kInt)) {}
  /// `ends` is the running sum of `sizes`, in int32.
  RowRuns(Tensor sizes, Tensor ends) : sizes_(std::move(sizes)), ends_(std::move(ends)) {}

  const Tensor& sizes() const { return sizes_; }

  /// Whether one kernel serves all runs. Otherwise the host reads their sizes, and loops.
  static bool run_as_one(const Tensor& weights);

  /// Each run of `x` times its own of `weights`, [runs, out, in], transposed.
  Tensor linear(const Tensor& x, const Tensor& weights) const;

  /// The same plus each run's row of `biases`, [runs, out], unless that is undefined.
  Tensor linear(const Tensor& x, const Tensor& weights, const Tensor& biases) const;

  /// The same with SwiGLU after it, and with the backward pass of SwiGLU after it.
  detail::Gated linear_swiglu(const Tensor& x, const Tensor& weights, bool keeps_gate_up) const;
  Tensor linear_swiglu_backward(const Tensor& grad, const Tensor& weights,
                                const Tensor& gate_up) const;

  /// These compute a product of one term as the functions of fused_products.h do. Its weights,
  /// their scales and its bias have a first dimension for the runs.
  Tensor compute(const detail::Product& product) const;
  detail::Gated compute_swiglu(const detail::Product& product, bool keeps_gate_up) const;
  Tensor compute_swiglu_backward(const detail::Product& product, const Tensor& gate_up) const;

  /// total[run] += grad[run].T @ x[run]
  void accumulate(const Tensor& total, const Tensor& grad, const Tensor& x) const;

  /// total[run] += the sum of the rows of grad[run]
  void accumulate_sums(const Tensor& total, const Tensor& grad) const;

 private:
  std::vector<Tensor> split(const Tensor& rows) const;

  Tensor sizes_;
  Tensor ends_;
  mutable std::vector<int64_t> host_sizes_;
};

}  // namespace ebb
