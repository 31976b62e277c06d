#include "kernels/routing.h"

#include "core/cuda/runtime.h"
#include "kernels/cuda/routing.h"
#include "kernels/launch.h"

namespace ebb::detail {

namespace {

cuda::detail::RoutingShape shape_of(const Tensor& chosen, int64_t experts) {
  return {chosen.size(0), static_cast<int>(experts), static_cast<int>(chosen.size(1))};
}

cuda::detail::RoutedRows routed_rows(const Tensor& places, const Tensor& rows,
                                     const Tensor& weights) {
  if (weights.defined()) launch_for("routing", {weights});
  return {places.size(0), static_cast<int>(places.size(1)), static_cast<int>(rows.size(1)),
          places.const_data_ptr<int64_t>(),
          weights.defined() ? weights.const_data_ptr<float>() : nullptr};
}

Tensor empty_rows(const Tensor& places, const Tensor& tokens) {
  return at::empty({places.numel(), tokens.size(1)}, tokens.options());
}

}  // namespace

ExpertChoice choose_experts(const Tensor& logits, int64_t per_token, bool normalized) {
  if (!runs_on_gpu(logits)) {
    const auto [weights, experts] = logits.softmax(1).topk(per_token, 1);
    return {experts, normalized ? weights / weights.sum(1, /*keepdim=*/true) : weights};
  }
  const Tensor weights = at::empty({logits.size(0), per_token}, logits.options());
  const Tensor experts = at::empty_like(weights, at::kLong);
  cuda::detail::choose_experts(
      launch_for("choose_experts", {logits}).stream, shape_of(experts, logits.size(1)), normalized,
      logits.const_data_ptr<float>(), experts.data_ptr<int64_t>(), weights.data_ptr<float>());
  return {experts, weights};
}

Routing Routing::of(const Tensor& chosen, int64_t experts) {
  const Tensor all = chosen.contiguous().flatten();
  if (!runs_on_gpu(chosen)) {
    return {all.argsort(/*stable=*/true, 0).argsort().view_as(chosen),
            RowRuns(all.bincount({}, experts))};
  }
  const Tensor places = at::empty(chosen.sizes(), chosen.options());
  const Tensor counts = at::empty({experts}, chosen.options());
  const Tensor ends = at::empty_like(counts, at::kInt);
  cuda::detail::sort_by_expert(cuda::current_stream(), shape_of(chosen, experts),
                               all.const_data_ptr<int64_t>(), places.data_ptr<int64_t>(),
                               counts.data_ptr<int64_t>(), ends.data_ptr<int32_t>());
  return {places, RowRuns(counts, ends)};
}

Tensor Routing::dispatch(const Tensor& tokens) const {
  Tensor rows = empty_rows(places, tokens);
  if (!runs_on_gpu(tokens)) {
    for (const Tensor& own : places.unbind(1)) rows.index_copy_(0, own, tokens);
    return rows;
  }
  cuda::detail::dispatch_rows(launch_for("dispatch", {tokens}), routed_rows(places, rows, {}),
                              address_of(tokens), rows.data_ptr(), nullptr, nullptr);
  return rows;
}

Tensor Routing::combine(const Tensor& rows, const Tensor& weights) const {
  if (!runs_on_gpu(rows)) {
    const Tensor sums = at::zeros({places.size(0), rows.size(1)}, rows.options().dtype(at::kFloat));
    for (int64_t i = 0; i < places.size(1); ++i) {
      const Tensor own = rows.index_select(0, places.select(1, i));
      sums.add_(weights.defined() ? own * weights.narrow(1, i, 1) : own);
    }
    return sums.to(rows.scalar_type());
  }
  Tensor tokens = at::empty({places.size(0), rows.size(1)}, rows.options());
  cuda::detail::combine_rows(launch_for("combine", {rows}), routed_rows(places, rows, weights),
                             address_of(rows), tokens.data_ptr());
  return tokens;
}

std::pair<Tensor, Tensor> Routing::combine_backward(const Tensor& grad, const Tensor& rows,
                                                    const Tensor& weights) const {
  const Tensor grad_rows = empty_rows(places, grad);
  const Tensor grad_weights = at::empty_like(weights);
  if (!runs_on_gpu(grad)) {
    for (int64_t i = 0; i < places.size(1); ++i) {
      const Tensor own = places.select(1, i);
      grad_weights.select(1, i).copy_(rows.index_select(0, own).to(at::kFloat).mul_(grad).sum(1));
      grad_rows.index_copy_(0, own, (grad * weights.narrow(1, i, 1)).to(grad.scalar_type()));
    }
    return {grad_rows, grad_weights};
  }
  cuda::detail::dispatch_rows(
      launch_for("combine_backward", {grad, rows}), routed_rows(places, rows, weights),
      address_of(grad), grad_rows.data_ptr(), address_of(rows), grad_weights.data_ptr<float>());
  return {grad_rows, grad_weights};
}

}  // namespace ebb::detail
