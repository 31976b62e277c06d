#include "optim/mixed_precision_optimizer.h"

#include <algorithm>
#include <cmath>

#include "core/error.h"

namespace ebb {
namespace {

using BucketState = MixedPrecisionOptimizer::BucketState;

bool is_own_main_weight(const Slot& slot) {
  return slot.parameter->weight.scalar_type() == at::kFloat;
}

Tensor zeros_in_region(at::Device device, int64_t count) {
  return Region::zeros(device, count * dtype_bytes(at::kFloat))->flat(at::kFloat);
}

/// The elements of a tensor over `state.owned` that stand for `part` of the bucket.
Tensor part_of(const Tensor& flat, const BucketState& state, Range part) {
  return flat.narrow(0, part.begin - state.owned.begin, part.size());
}

}  // namespace

MixedPrecisionOptimizer::MixedPrecisionOptimizer(DistributedDataParallel& model,
                                                 OptimizerOptions options, OwnedPart owned_part)
    : model_(model), options_(options), scaler_(options.loss_scale) {
  const at::Device device = model.parameters().options().device();
  for (const auto& bucket : model.buckets()) {
    const Range owned = owned_part(*bucket);
    const bool all_fp32 = std::ranges::all_of(bucket->slots(), is_own_main_weight);
    state_.push_back({.bucket = bucket.get(),
                      .owned = owned,
                      .main_weights = all_fp32 ? Tensor() : zeros_in_region(device, owned.size()),
                      .moments = zeros_in_region(device, 2 * owned.size())});
  }
}

StepResult MixedPrecisionOptimizer::step(double learning_rate) {
  require_state("optimizer step");
  for (const BucketState& state : state_) {
    require_resident(state.moments, "optimizer step", "the optimizer states");
  }
  model_.finish_grad_sync();
  const double unscale = 1 / loss_scale();
  const double grad_norm = scaled_grad_norm() * unscale;
  const bool skipped = !std::isfinite(grad_norm);
  if (scaler_) scaler_->update(skipped);
  if (!skipped) {
    copy_weights_to_main(/*only_rewritten=*/true);
    const double limit = options_.max_grad_norm;
    const double clip = limit > 0 ? std::min(1.0, limit / (grad_norm + 1e-6)) : 1;
    const AdamWStep step{.lr = learning_rate,
                         .beta1 = options_.beta1,
                         .beta2 = options_.beta2,
                         .eps = options_.eps,
                         .grad_scale = unscale * clip,
                         .step = ++steps_taken_};
    std::vector<Collective> gathers;
    for (const BucketState& state : state_) {
      update(state, step);
      gathers.push_back(share_weights(*state.bucket));
    }
    for (Collective& gather : gathers) gather.wait();
    remember_weights();
  }
  model_.zero_grads();
  return {grad_norm, skipped};
}

void MixedPrecisionOptimizer::reload_main_weights() {
  require_state("reload_main_weights");
  copy_weights_to_main(/*only_rewritten=*/false);
  remember_weights();
}

void MixedPrecisionOptimizer::require_state(std::string_view operation) const {
  model_.parameters().require_resident(operation);
  for (const BucketState& state : state_)
    require_resident(state.main_weights, operation, "the main weights");
}

void MixedPrecisionOptimizer::copy_weights_to_main(bool only_rewritten) {
  for (const BucketState& state : state_) {
    for (const Slot& slot : state.bucket->slots()) {
      slot.parameter->allocate();
      const Range part = slot.range.intersect(state.owned);
      if (part.size() == 0 || is_own_main_weight(slot)) continue;
      const auto known = weight_versions_.find(slot.parameter);
      const bool current =
          known != weight_versions_.end() && known->second == slot.parameter->weight._version();
      if (!only_rewritten || !current)
        part_of(state.main_weights, state, part).copy_(slot.weight_in(part));
    }
  }
}

void MixedPrecisionOptimizer::remember_weights() {
  for (const BucketState& state : state_) {
    for (const Slot& slot : state.bucket->slots()) {
      mark_written(slot.parameter->weight);  // Also where only other ranks updated it.
      weight_versions_[slot.parameter] = slot.parameter->weight._version();
    }
  }
}

double MixedPrecisionOptimizer::scaled_grad_norm() const {
  const Tensor squares = at::zeros({1}, model_.parameters().options().dtype(at::kDouble));
  for (const BucketState& state : state_) {
    // Shards count each element once, also where every rank has them all.
    squares.add_(squared_norm(state.bucket->group().shard(state.bucket->grads())));
  }
  return std::sqrt(model_.groups().dense.sum(squares).item<double>());
}

void MixedPrecisionOptimizer::update(const BucketState& state, AdamWStep step) const {
  const Tensor grads = state.bucket->grads();
  const Tensor moments = state.moments.view({2, state.owned.size()});
  for (const Slot& slot : state.bucket->slots()) {
    const Range part = slot.range.intersect(state.owned);
    if (part.size() == 0) continue;
    const Tensor weight = slot.weight_in(part);
    step.weight_decay = slot.parameter->traits.decays ? options_.weight_decay : 0;
    adamw({.weight = weight,
           .grad = grads.slice(0, part.begin, part.end),
           .main = is_own_main_weight(slot) ? weight : part_of(state.main_weights, state, part),
           .exp_avg = part_of(moments[0], state, part),
           .exp_avg_sq = part_of(moments[1], state, part)},
          step);
  }
}

}  // namespace ebb
