#include "model/layers/experts.h"

#include "core/error.h"
#include "kernels/routing.h"
#include "kernels/sigmoid_routing.h"
#include "kernels/swiglu.h"
#include "model/autograd.h"

namespace ebb {
namespace {

using detail::Routing;

/// The rows are several times the size of the tokens, so a backward pass copies them again.
Operand dispatched(const Routing& routing, const Operand& tokens) {
  return {with_backward(routing.dispatch(tokens.value.detach()), tokens.value, {},
                        [routing](const Tensor& grad) { return routing.combine(grad); }),
          [routing, kept = tokens.kept()] { return routing.dispatch(kept()); }};
}

Tensor combined(const Routing& routing, const Tensor& rows) {
  return with_backward(routing.combine(rows.detach()), rows, {},
                       [routing](const Tensor& grad) { return routing.dispatch(grad); });
}

Tensor combined(const Routing& routing, const Tensor& rows, const Tensor& weights) {
  const auto backward = [routing, rows = rows.detach(),
                         weights = weights.detach()](const Tensors& grads) {
    const auto [grad_rows, grad_weights] = routing.combine_backward(grads[0], rows, weights);
    return Tensors{grad_rows, grad_weights};
  };
  return with_backward(Tensors{routing.combine(rows.detach(), weights.detach())}, {rows, weights},
                       {}, backward)[0];
}

Tensor exchanged(const Group& group, const Tensor& rows, const std::vector<int64_t>& sent,
                 const std::vector<int64_t>& received) {
  return with_backward(group.all_to_all(rows.detach(), sent, received), rows, {},
                       [=](const Tensor& grad) { return group.all_to_all(grad, received, sent); });
}

Parameter* add_experts(ModelPart& part, const std::string& name, bool down) {
  const int64_t size = part.config.experts->mlp_size;
  const int64_t hidden = part.config.hidden_size;
  const Range own = part.grid.expert.shard(part.config.experts->count);
  std::vector<RowShard> shards;
  for (int64_t expert = own.begin; expert < own.end; ++expert) {
    const std::string layer = concat(name, ".experts.", expert);
    if (down) {
      shards.push_back({layer + ".down", hidden, {0, hidden}});
    } else {
      shards.push_back(part.divided(layer + ".gate", size));
      shards.push_back(part.divided(layer + ".up", size));
    }
  }
  return &part.add(name + (down ? ".experts.down" : ".experts.up"), ".weight", shards,
                   down ? Columns{size, part.grid.tensor.shard(size)} : Columns{hidden},
                   /*expert=*/true);
}

/// The bias stays in fp32 in any model, because 16 bits would change which experts are chosen.
Parameter* add_choice_bias(ModelPart& part, const std::string& router) {
  if (!part.config.experts->sigmoid_router) return nullptr;
  const int64_t count = part.config.experts->count;
  const std::string suffix = ".e_score_correction_bias";
  Parameter* bias = &part.parameters.add(router + suffix, {count},
                                         {.decays = false, .trainable = false}, at::kFloat);
  part.slices.push_back({.layer = router,
                         .suffix = suffix,
                         .whole_shape = {count},
                         .rows = {0, count},
                         .columns = {0, 1},
                         .copies = part.grid.tensor,
                         .parameter = bias});
  return bias;
}

detail::ExpertChoice route_by_softmax(const Tensor& logits, const ExpertsConfig& config,
                                      int64_t layer, const RouterWatch& watch) {
  auto [chosen, weights] =
      detail::choose_experts(logits.detach(), config.per_token, config.normalized);
  if (watch || logits.requires_grad()) {
    // The gradient goes through autograd. The values stay the kernel's, as in a pass without it.
    const Tensor probabilities = logits.softmax(1);
    Tensor same = (watch ? watch(layer, probabilities, chosen) : probabilities).gather(1, chosen);
    if (config.normalized) same = same / same.sum(1, /*keepdim=*/true);
    weights = with_backward(weights, same, {}, [](const Tensor& grad) { return grad; });
  }
  return {chosen, weights};
}

detail::ExpertChoice route_by_sigmoid(const Tensor& logits, const Tensor& bias,
                                      const ExpertsConfig& config, int64_t layer,
                                      const RouterWatch& watch) {
  constexpr double kTiny = 1e-20;  // Every score of a token may underflow to 0.
  const ExpertsConfig::SigmoidRouter& router = *config.sigmoid_router;
  Tensor scores = logits.sigmoid();
  const Tensor chosen = detail::choose_experts_in_groups(scores.detach() + bias, config.per_token,
                                                         router.groups, router.groups_per_token);
  if (watch) {
    // As in DeepSeek-V3, the balance loss sees the scores' shares. The values stay as they are.
    const Tensor total = scores.sum(1, /*keepdim=*/true) + kTiny;
    scores = with_backward(scores.detach(), watch(layer, scores / total, chosen) * total, {},
                           [](const Tensor& grad) { return grad; });
  }
  Tensor weights = scores.gather(1, chosen);
  if (config.normalized) weights = weights / (weights.sum(1, /*keepdim=*/true) + kTiny);
  return {chosen, weights * router.scale};
}

/// The cost of the routed experts. A shared expert states its own.
LayerCost routed_cost(const ModelPart& part) {
  constexpr int64_t kImbalance = 2;  // Ranks that hold busy experts get more than their share.
  const ExpertsConfig own = *part.own_shape().experts;
  const int64_t rows = own.per_token * (part.grid.expert.size() > 1 ? kImbalance : 1);
  const int64_t row_bytes = part.config.hidden_size * part.element_bytes();
  const int64_t score_copies = own.sigmoid_router ? 4 : 2;
  const int64_t choices =
      (score_copies * part.config.experts->count + 8 * rows) * dtype_bytes(at::kFloat);
  LayerCost cost = Mlp::cost(part, rows * own.mlp_size);
  cost.recomputable = 0;  // The backward pass always computes the activations again.
  // The experts' outputs are kept for the router's gradient. Their inputs are kept only if they
  // have come from other ranks.
  const bool exchanges = part.grid.expert.size() > 1;
  cost.kept += (own.per_token + (exchanges && !part.config.lora ? rows : 0)) * row_bytes + choices;
  // There are also the rows on their way to the experts, and those on their way back.
  cost.forward_temporaries = cost.backward_temporaries =
      Mlp::cost(part, rows * own.mlp_size + own.shared_mlp_size).forward_temporaries +
      2 * ((rows + 3) * row_bytes + choices);
  if (exchanges) cost.communication = 2 * own.per_token * row_bytes;
  cost.matmul_weights = Mlp::cost(part, own.per_token * own.mlp_size).matmul_weights;
  cost.unmet_weights =
      Mlp::cost(part, std::max<int64_t>(own.count - own.per_token, 0) * own.mlp_size)
          .matmul_weights;
  return cost;
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(ModelPart& part, const std::string& name, int64_t layer)
    : config_(*part.config.experts),
      layer_(layer),
      group_(part.grid.expert),
      router_(Linear::copied(part, name + ".router", part.config.hidden_size, config_.count,
                             /*bias=*/false)),
      choice_bias_(add_choice_bias(part, name + ".router")),
      up_(add_experts(part, name, /*down=*/false)),
      down_(add_experts(part, name, /*down=*/true)) {
  part.add_cost(name, routed_cost(part));
  if (config_.shared_mlp_size == 0) return;
  shared_.emplace(part, name + ".shared", config_.shared_mlp_size);
  if (!config_.gates_shared_expert) return;
  shared_gate_ =
      Linear::copied(part, name + ".shared_gate", part.config.hidden_size, 1, /*bias=*/false);
}

bool MixtureOfExperts::stays_on_device(const ModelPart& part) {
  const std::array shape = {int64_t{0}, part.config.hidden_size,
                            part.own_shape().experts->mlp_size};
  return part.grid.expert.size() == 1 &&
         RowRuns::run_as_one(at::empty(shape, part.parameters.options()));
}

Tensor MixtureOfExperts::operator()(const Operand& input, bool selective,
                                    const RouterWatch& watch) const {
  const Tensor logits = router_.with_fp32_output(input);
  const auto [chosen, weights] =
      config_.sigmoid_router
          ? route_by_sigmoid(logits, choice_bias_->read(), config_, layer_, watch)
          : route_by_softmax(logits, config_, layer_, watch);
  const Routing routing = Routing::of(chosen, config_.count);
  const Tensor outputs = through_all_experts(dispatched(routing, input), routing.runs);
  Tensor mixed = combined(routing, outputs, weights);
  if (!shared_) return mixed;
  if (!shared_gate_) return mixed + (*shared_)(input, selective);
  return mixed + (*shared_)(input, selective) * (*shared_gate_)(input).sigmoid();
}

Tensor MixtureOfExperts::through_all_experts(const Operand& rows, const RowRuns& runs) const {
  if (group_.size() == 1) return through_own_experts(rows, runs);
  // [from rank, to rank, expert]. The exchange needs its sizes on the host.
  const Tensor all = download(group_.stack(runs.sizes())).view({group_.size(), group_.size(), -1});
  const Tensor arriving = all.select(1, group_.rank());
  const std::vector<int64_t> sent = to_vector<int64_t>(all[group_.rank()].sum(1));
  const std::vector<int64_t> received = to_vector<int64_t>(arriving.sum(1));
  const int64_t own = arriving.size(1);
  const Tensor experts =
      at::arange(own).repeat({group_.size()}).repeat_interleave(arriving.flatten());
  const Routing routing = Routing::of(upload(experts.unsqueeze(1), rows.value.device()), own);
  const Tensor outputs = through_own_experts(
      dispatched(routing, exchanged(group_, rows.value, sent, received)), routing.runs);
  return exchanged(group_, combined(routing, outputs), received, sent);
}

Tensor MixtureOfExperts::through_own_experts(const Operand& rows, const RowRuns& runs) const {
  const auto by_expert = [own = runs.sizes().numel()](const Tensor& stacked) {
    return stacked.unflatten(0, {own, -1});
  };
  const Tensor x = rows.value.detach();
  if (x.numel() == 0) {
    // Under full sharding, using a weight or its gradient can start collectives. A rank without
    // rows uses them as the others do, so that all ranks start their collectives in one order.
    up_->read();
    down_->read();
    return with_backward(x, rows.value, {up_, down_}, [this](const Tensor& grad) {
      for (const Parameter* parameter : {down_, up_}) {
        if (trains(parameter)) parameter->grad();
        parameter->read();
      }
      return grad;
    });
  }
  const detail::Gated gated =
      runs.linear_swiglu(x, by_expert(up_->read()), /*keeps_gate_up=*/at::GradMode::is_enabled());
  const auto backward = [this, runs, by_expert, gate_up = gated.gate_up,
                         inputs = trains(up_) ? rows.kept() : nullptr](const Tensor& grad) {
    if (trains(down_)) runs.accumulate(by_expert(down_->grad()), grad, swiglu(gate_up));
    const Tensor grad_gate_up =
        runs.linear_swiglu_backward(grad, by_expert(down_->read()).mT(), gate_up);
    if (trains(up_)) runs.accumulate(by_expert(up_->grad()), grad_gate_up, inputs());
    return runs.linear(grad_gate_up, by_expert(up_->read()).mT());
  };
  return with_backward(runs.linear(gated.out, by_expert(down_->read())), rows.value, {up_, down_},
                       backward);
}

}  // namespace ebb
