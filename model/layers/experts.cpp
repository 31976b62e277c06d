#include "model/layers/experts.h"

#include "core/error.h"
#include "kernels/swiglu.h"
#include "model/autograd.h"

namespace ebb {
namespace {

/// A new order of rows. Its gradient is a gather too, so no atomics make runs differ.
struct Reordering {
  static Reordering sorting(const Tensor& keys) {
    const Tensor order = keys.argsort(/*stable=*/true, 0);
    return {order,
            at::empty_like(order).scatter_(0, order, at::arange(order.numel(), order.options()))};
  }

  Reordering undone() const { return {inverse, order}; }

  /// With `copies`, each row first stands that many times in a row.
  Tensor operator()(const Tensor& rows, int64_t copies = 1) const {
    return with_backward(
        rows.detach().index_select(0, copies > 1 ? order.floor_divide(copies) : order), rows, {},
        [back = inverse, copies](const Tensor& grad) {
          const Tensor each = grad.index_select(0, back);
          return copies > 1 ? each.unflatten(0, {-1, copies}).sum(1) : each;
        });
  }

  Tensor order, inverse;
};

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

/// The cost of the routed experts. A shared expert states its own.
LayerCost routed_cost(const ModelPart& part) {
  constexpr int64_t kImbalance = 2;  // Ranks that hold busy experts get more than their share.
  const ExpertsConfig own = *part.own_shape().experts;
  const int64_t rows = own.per_token * (part.grid.expert.size() > 1 ? kImbalance : 1);
  const int64_t row_bytes = part.config.hidden_size * part.element_bytes();
  const int64_t routing = (rows + own.per_token + 3) * row_bytes +
                          2 * part.config.experts->count * dtype_bytes(at::kFloat);
  LayerCost cost = Mlp::cost(part, rows * own.mlp_size);
  cost.kept += routing;
  cost.communication = 2 * routing;
  cost.forward_temporaries = cost.backward_temporaries =
      Mlp::cost(part, rows * own.mlp_size + own.shared_mlp_size).forward_temporaries;
  // One kernel computes the gradients of all the experts, which are then added to the buffer.
  cost.weight_grad_bytes = 2 * own.count * own.mlp_size * row_bytes;
  cost.matmul_weights = Mlp::cost(part, own.per_token * own.mlp_size).matmul_weights;
  return cost;
}

}  // namespace

MixtureOfExperts::MixtureOfExperts(ModelPart& part, const std::string& name, int64_t layer)
    : config_(*part.config.experts),
      layer_(layer),
      group_(part.grid.expert),
      router_(Linear::copied(part, name + ".router", part.config.hidden_size, config_.count,
                             /*bias=*/false)),
      up_(add_experts(part, name, /*down=*/false)),
      down_(add_experts(part, name, /*down=*/true)) {
  part.add_cost(name, routed_cost(part));
  if (config_.shared_mlp_size == 0) return;
  shared_.emplace(part, name + ".shared", config_.shared_mlp_size);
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
  const Tensor& x = input.value;
  Tensor probabilities = router_.in_fp32(x).softmax(1);
  const Tensor chosen = std::get<1>(probabilities.detach().topk(config_.per_token, 1));
  if (watch) probabilities = watch(layer_, probabilities, chosen);
  Tensor weights = probabilities.gather(1, chosen);
  if (config_.normalized) weights = weights / weights.sum(1, /*keepdim=*/true);

  const Tensor experts = chosen.flatten();
  const Tensor counts = at::zeros({config_.count}, experts.options())
                            .scatter_add_(0, experts, at::ones_like(experts));
  const Reordering by_expert = Reordering::sorting(experts);
  const Tensor outputs =
      by_expert.undone()(through_all_experts(by_expert(x, config_.per_token), counts));
  Tensor mixed = at::bmm(weights.to(x.scalar_type()).unsqueeze(1),
                         outputs.unflatten(0, {-1, config_.per_token}))
                     .squeeze(1);
  if (!shared_) return mixed;
  return mixed + (*shared_)(input, selective) * (*shared_gate_)(input).sigmoid();
}

Tensor MixtureOfExperts::through_all_experts(const Tensor& rows, const Tensor& counts) const {
  if (group_.size() == 1) return through_own_experts(rows, counts);
  // [from rank, to rank, expert]. The exchange needs its sizes on the host.
  const Tensor all = download(group_.stack(counts)).view({group_.size(), group_.size(), -1});
  const Tensor arriving = all.select(1, group_.rank());
  const std::vector<int64_t> sent = to_vector<int64_t>(all[group_.rank()].sum(1));
  const std::vector<int64_t> received = to_vector<int64_t>(arriving.sum(1));
  const Reordering by_expert = Reordering::sorting(upload(
      at::arange(arriving.size(1)).repeat({group_.size()}).repeat_interleave(arriving.flatten()),
      rows.device()));
  const Tensor outputs = through_own_experts(by_expert(exchanged(group_, rows, sent, received)),
                                             upload(arriving.sum(0), rows.device()));
  return exchanged(group_, by_expert.undone()(outputs), received, sent);
}

Tensor MixtureOfExperts::through_own_experts(const Tensor& rows, const Tensor& counts) const {
  const auto by_expert = [own = counts.numel()](const Tensor& stacked) {
    return stacked.unflatten(0, {own, -1});
  };
  const RowRuns runs(counts);
  const Tensor x = rows.detach();
  if (x.numel() == 0) {
    // Under full sharding, using a weight or its gradient can start collectives. A rank without
    // rows uses them as the others do, so that all ranks start their collectives in one order.
    up_->read();
    down_->read();
    return with_backward(x, rows, {up_, down_}, [this](const Tensor& grad) {
      for (const Parameter* parameter : {down_, up_}) {
        if (trains(parameter)) parameter->grad();
        parameter->read();
      }
      return grad;
    });
  }
  const Tensor gate_up = runs.linear(x, by_expert(up_->read()));
  return with_backward(runs.linear(swiglu(gate_up), by_expert(down_->read())), rows, {up_, down_},
                       [=, this](const Tensor& grad) {
                         if (trains(down_))
                           runs.accumulate(by_expert(down_->grad()), grad, swiglu(gate_up));
                         const Tensor grad_gate_up = swiglu_backward(
                             runs.linear(grad, by_expert(down_->read()).transpose(1, 2)), gate_up);
                         if (trains(up_)) runs.accumulate(by_expert(up_->grad()), grad_gate_up, x);
                         return runs.linear(grad_gate_up, by_expert(up_->read()).transpose(1, 2));
                       });
}

}  // namespace ebb
