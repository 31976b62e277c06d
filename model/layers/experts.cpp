#include "model/layers/experts.h"

#include "kernels/batch_invariant.h"
#include "kernels/routing.h"
#include "kernels/sigmoid_routing.h"
#include "model/autograd.h"
#include "model/layers/attention.h"

namespace ebb {
namespace {

using detail::ExpertLinear;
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

Parameter* add_scales(ModelPart& part, const std::string& name) {
  if (!part.config.experts->learned_scales) return nullptr;
  return &part.add(name, "", {part.copied(name, part.config.experts->count)});
}

/// The learned scale of each chosen expert, in fp32.
Tensor scales_of(Parameter* scales, const Tensor& chosen) {
  const Tensor own = scales->read().to(at::kFloat).index_select(0, chosen.flatten());
  return with_backward(own.view_as(chosen), Tensor(), {scales}, [=](const Tensor& grad) {
    const Tensor by_expert = grad.new_zeros({chosen.size(0), scales->weight.size(0)});
    scales->grad().add_(by_expert.scatter_(1, chosen, grad).sum(0));
    return Tensor();
  });
}

detail::ExpertChoice route_by_softmax(const Tensor& logits, const ExpertsConfig& config,
                                      int64_t layer, const RouterWatch& watch,
                                      Attention* attention) {
  auto [chosen, weights] =
      detail::choose_experts(logits.detach(), config.per_token, config.normalized);
  if (const Tensor taken = attention != nullptr ? attention->route(layer, chosen) : chosen;
      !taken.is_same(chosen)) {
    // Replayed experts may have probabilities that underflow, so they are normalised as logits.
    const Tensor probabilities = logits.softmax(1);
    const Tensor watched =
        (watch ? watch(layer, probabilities, taken) : probabilities).gather(1, taken);
    if (!config.normalized) return {taken, watched};
    return {taken,
            logits.gather(1, taken).softmax(1) + 0 * watched};  // The watch may add a gradient.
  }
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
                                      const RouterWatch& watch, Attention* attention,
                                      bool batch_invariant) {
  constexpr double kTiny = 1e-20;  // Every score of a token may underflow to 0.
  const ExpertsConfig::SigmoidRouter& router = *config.sigmoid_router;
  Tensor scores = detail::map_rows(logits, batch_invariant, &Tensor::sigmoid);
  Tensor chosen = detail::choose_experts_in_groups(scores.detach() + bias, config.per_token,
                                                   router.groups, router.groups_per_token);
  if (attention != nullptr) chosen = attention->route(layer, chosen);
  if (watch) {
    // As in DeepSeek-V3, the balance loss sees the scores' shares. The values stay as they are.
    const Tensor total = scores.sum(1, /*keepdim=*/true) + kTiny;
    scores = with_backward(scores.detach(), watch(layer, scores / total, chosen) * total, {},
                           [](const Tensor& grad) { return grad; });
  }
  Tensor weights = scores.gather(1, chosen);
  if (config.normalized) weights = weights / (detail::row_sums(weights, batch_invariant) + kTiny);
  return {chosen, weights * router.scale};
}

/// The cost of the routed experts. A shared expert states its own.
LayerCost routed_cost(const ModelPart& part) {
  constexpr int64_t kImbalance = 2;  // Ranks that hold busy experts get more than their share.
  const ExpertsConfig own = *part.own_shape().experts;
  const int64_t rows = own.per_token * (part.grid.expert.size() > 1 ? kImbalance : 1);
  const int64_t row_bytes = part.config.hidden_size * part.element_bytes();
  const int64_t score_copies = own.sigmoid_router || own.learned_scales ? 4 : 2;
  const int64_t choices =
      (score_copies * part.config.experts->count + 8 * rows) * dtype_bytes(at::kFloat);
  LayerCost cost = Mlp::cost(part, rows * own.mlp_size);
  cost.recomputable = 0;  // The backward pass always computes the activations again.
  // The experts' outputs are kept for the router's gradient. Their inputs are kept only if they
  // have come from other ranks.
  const bool exchanges = part.grid.expert.size() > 1;
  const bool adapts_up = ExpertLinear::has_adapters(part.config, ExpertLinear::Kind::kGateUp);
  const bool adapts_down = ExpertLinear::has_adapters(part.config, ExpertLinear::Kind::kDown);
  const bool keeps_inputs = exchanges && (!part.config.lora || adapts_up);
  cost.kept += (own.per_token + (keeps_inputs ? rows : 0)) * row_bytes + choices;
  // There are also the rows on their way to the experts, and those on their way back.
  cost.forward_temporaries = cost.backward_temporaries =
      Mlp::cost(part, rows * own.mlp_size + own.shared_mlp_size).forward_temporaries +
      2 * ((rows + 3) * row_bytes + choices);
  if (adapts_up || adapts_down) {
    // An adapter's term is as large as the output or the gradient that it is added to.
    const int64_t narrow = rows * part.config.lora->rank * part.element_bytes();
    const int64_t term = rows * std::max(2 * own.mlp_size * part.element_bytes(), row_bytes);
    cost.kept += 2 * narrow;
    cost.forward_temporaries = cost.backward_temporaries += term + narrow;
  }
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
      activation_(part.config.activation),
      is_batch_invariant_(part.config.numerics.batch_invariant),
      layer_(layer),
      group_(part.grid.expert),
      router_(Linear::copied(part, name + ".router", part.config.hidden_size, config_.count,
                             config_.biases)),
      choice_bias_(add_choice_bias(part, name + ".router")),
      scales_(add_scales(part, name + ".expert_scales")),
      up_(part, name, ExpertLinear::Kind::kGateUp),
      down_(part, name, ExpertLinear::Kind::kDown) {
  part.add_cost(name, routed_cost(part));
  if (config_.shared_mlp_size == 0) return;
  shared_.emplace(part, name + ".shared", config_.shared_mlp_size);
  if (!config_.gates_shared_expert) return;
  shared_gate_ =
      Linear::copied(part, name + ".shared_gate", part.config.hidden_size, 1, /*bias=*/false);
}

bool MixtureOfExperts::stays_on_device(const ModelPart& part) {
  const auto runs_as_one = [&](int64_t outputs) {
    return RowRuns::run_as_one(
        at::empty({0, outputs, part.config.hidden_size}, part.parameters.options()));
  };
  const bool adapts = ExpertLinear::has_adapters(part.config, ExpertLinear::Kind::kGateUp) ||
                      ExpertLinear::has_adapters(part.config, ExpertLinear::Kind::kDown);
  return part.grid.expert.size() == 1 && runs_as_one(part.own_shape().experts->mlp_size) &&
         (!adapts || runs_as_one(part.config.lora->rank));
}

Tensor MixtureOfExperts::operator()(const Operand& input, bool selective,
                                    const RouterWatch& watch) const {
  return mix(input, input, selective, watch, /*attention=*/nullptr);
}

Tensor MixtureOfExperts::forward(const Operand& input, const Operand& router_input,
                                 const BlockPass& pass) const {
  return mix(input, router_input, pass.selective, pass.watch, &pass.attention);
}

Tensor MixtureOfExperts::mix(const Operand& input, const Operand& router_input, bool selective,
                             const RouterWatch& watch, Attention* attention) const {
  const Tensor logits = router_.with_fp32_output(router_input);
  auto [chosen, weights] = config_.sigmoid_router
                               ? route_by_sigmoid(logits, choice_bias_->read(), config_, layer_,
                                                  watch, attention, is_batch_invariant_)
                               : route_by_softmax(logits, config_, layer_, watch, attention);
  if (scales_ != nullptr) weights = weights * scales_of(scales_, chosen);
  const Routing routing = Routing::of(chosen, config_.count);
  const Tensor outputs = through_all_experts(dispatched(routing, input), routing.runs);
  Tensor mixed = combined(routing, outputs, weights);
  if (!shared_) return mixed;
  if (!shared_gate_) return mixed + (*shared_)(input, selective);
  return mixed + (*shared_)(input, selective) * detail::map_rows((*shared_gate_)(input),
                                                                 is_batch_invariant_,
                                                                 &Tensor::sigmoid);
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
  std::vector<Parameter*> parameters = up_.parameters();
  std::ranges::copy(down_.parameters(), std::back_inserter(parameters));
  const Tensor x = rows.value.detach();
  if (x.numel() == 0) {
    up_.forward_without_rows();
    down_.forward_without_rows();
    const auto backward = [this, adapts_up = up_.adapts(),
                           adapts_down = down_.adapts()](const Tensor& grad) {
      down_.backward_without_rows(adapts_down);
      up_.backward_without_rows(adapts_up);
      return grad;
    };
    return with_backward(x, rows.value, parameters, backward);
  }
  const auto activation = detail::GatedActivation::of(activation_);
  const bool is_swiglu = activation_ == Activation::kSwiGlu;
  ExpertLinear::Output up;
  Tensor activated;
  if (is_swiglu && up_.is_plain()) {
    up = up_.forward_swiglu(x, runs, activated);
  } else {
    up = up_.forward(x, runs);
    activated = detail::map_rows(up.values, is_batch_invariant_, activation.forward);
  }
  const ExpertLinear::Output down = down_.forward(activated, runs);
  const auto backward = [this, runs, activation, is_swiglu, up, narrow = down.narrow,
                         scales = down.weight_scales,
                         inputs = up_.needs_input() ? rows.kept() : nullptr](const Tensor& grad) {
    Tensor term =
        down_.accumulate(grad, [&] { return activation.forward(up.values); }, narrow, runs);
    const auto with_term = [&](const Tensor& sum) { return term.defined() ? sum.add_(term) : sum; };
    const Tensor grad_gate_up =
        is_swiglu && !term.defined()
            ? runs.compute_swiglu_backward(down_.input_grad(grad, scales), up.values)
            : activation.backward(with_term(runs.compute(down_.input_grad(grad, scales))),
                                  up.values);
    term.reset();
    term = up_.accumulate(grad_gate_up, inputs, up.narrow, runs);
    return with_term(runs.compute(up_.input_grad(grad_gate_up, up.weight_scales)));
  };
  return with_backward(down.values, rows.value, parameters, backward);
}

}  // namespace ebb
