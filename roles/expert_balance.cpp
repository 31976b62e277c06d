#include "roles/expert_balance.h"

#include "model/autograd.h"

namespace ebb {

ExpertBalance::ExpertBalance(Role& role, const TrajectoryBatch& batch, Range minibatch) {
  const Model& model = role.model();
  const ExpertsConfig& experts = *model.config().experts;
  const Tensor own =
      role.zeros(2 * model.config().layers * experts.count).view({2, -1, experts.count});
  const auto add_up = [&](const Microbatch& microbatch) -> RouterWatch {
    return [&, weights = microbatch.token_weights()](int64_t layer, const Tensor& probabilities,
                                                     const Tensor& chosen) {
      own[0][layer].addmv_(at::zeros_like(probabilities).scatter_(1, chosen, 1).t(), weights);
      own[1][layer].addmv_(probabilities.t(), weights);
      return probabilities;
    };
  };
  role.forward(batch, minibatch, [](const Microbatch&, const Tensor&) { return Tensor(); }, add_up);

  int64_t tokens = 0;
  for (int64_t i = minibatch.begin; i < minibatch.end; ++i) tokens += batch.lengths[i] - 1;
  // Every tensor rank routes all the tokens, and their gradients are summed.
  const int64_t seen = tokens * model.grid().tensor.size();
  const Tensor means = model.grid().world.sum(own) / seen;
  const Tensor shares =
      means[0] * experts.count / std::max<int64_t>(std::ranges::count(experts.in_layer, true), 1);
  loss_ = (shares * means[1]).sum().item<double>();
  slopes_ = upload(shares / seen, model.device());
}

Role::WatchOf ExpertBalance::gradient(double weight) const {
  return [slopes = slopes_ * weight](const Microbatch& microbatch) -> RouterWatch {
    return [slopes, weights = microbatch.token_weights()](
               int64_t layer, const Tensor& probabilities, const Tensor& /*chosen*/) {
      return with_backward(probabilities.detach(), probabilities, {},
                           [=](const Tensor& grad) { return grad.addr(weights, slopes[layer]); });
    };
  };
}

}  // namespace ebb
