#include "model/layers/linear.h"

#include "kernels/products.h"
#include "model/autograd.h"

namespace ebb {
namespace {

/// Ranks that hold the same rows but other columns hold no copies.
std::vector<RowShard> weight_shards(std::vector<RowShard> outputs, Columns inputs) {
  for (RowShard& shard : outputs) {
    if (inputs.own.size() < inputs.whole) shard.copies = {};
  }
  return outputs;
}

}  // namespace

Linear::Linear(ModelPart& part, const std::string& name, Columns inputs,
               const std::vector<RowShard>& outputs, bool bias)
    : weight_(&part.add(name, ".weight", weight_shards(outputs, inputs), inputs)),
      bias_(bias ? &part.add(name, ".bias", outputs) : nullptr),
      adds_bias_(bias && inputs.own.begin == 0),
      adapters_(LowRank::of(part, name, inputs, outputs)) {}

Linear Linear::row_parallel(ModelPart& part, const std::string& name, int64_t in, int64_t out,
                            bool bias) {
  return {part, name, Columns{in, part.grid.tensor.shard(in)}, {part.copied(name, out)}, bias};
}

Tensor Linear::operator()(const Operand& input) const {
  const Tensor x = input.value.detach();
  const at::ScalarType dtype = x.scalar_type();
  const Tensor output =
      ebb::linear(x, weight_->read().to(dtype), adds_bias_ ? bias_->read().to(dtype) : Tensor());
  std::vector<Parameter*> used = {weight_, bias_};
  Tensor narrow;
  if (adapters_ && adapters_->is_on()) {
    narrow = adapters_->add_to(output, x);
    used.insert(used.end(), {adapters_->down(), adapters_->up()});
  }
  const std::function<Tensor()> kept = trains(weight_) || narrow.defined() ? input.kept() : nullptr;
  return with_backward(output, input.value, used, [this, kept, narrow](const Tensor& grad) {
    const Tensor inputs = kept ? kept() : Tensor();
    if (trains(weight_)) accumulate_product(weight_->grad(), grad.t(), inputs);
    if (trains(bias_) && adds_bias_) bias_->grad().add_(grad.sum(0, false, at::kFloat));
    Tensor grad_input = ebb::linear(grad, weight_->read().to(grad.scalar_type()).t());
    if (narrow.defined()) adapters_->backward(grad, inputs, narrow, grad_input);
    return grad_input;
  });
}

}  // namespace ebb
