#include "optim/sharded_parameters.h"

namespace ebb {
namespace {

void finish(std::vector<Collective>& running) {
  for (Collective& collective : running) collective.wait();
  running.clear();
}

Tensor shaped_like(const Tensor& padded, const Tensor& like) {
  return padded.narrow(0, 0, like.numel()).view(like.sizes());
}

}  // namespace

ShardedParameters::ShardedParameters(ParameterSet& whole, const UnitSequences& units,
                                     DataGroups groups)
    : whole_(whole),
      shards_(whole.options()),
      groups_(std::move(groups)),
      sequences_(units.size()),
      nowhere_(Region::reserve(whole.options().device(), sizeof(double))) {
  for (Parameter& parameter : whole) {
    const Group& group = group_of(parameter);
    const int64_t count = divide_up(parameter.weight.numel(), group.size());
    const at::ScalarType dtype = parameter.weight.scalar_type();
    Parameter& shard = shards_.add(parameter.name, {count}, parameter.traits, dtype);
    if (parameter.traits.derived) {
      shard.weight = parameter.weight;  // A small table, which every rank computes and keeps whole.
      continue;
    }
    parameter.shard = &shard;
    parameter.shard_begin = shard.shard_begin = group.rank() * count;
    parameter.weight.set_data(absent(parameter.weight, dtype));
  }
  for (size_t i = 0; i < units.size(); ++i) {
    Sequence& sequence = sequences_[i];
    for (const std::vector<Parameter*>& members : units[i]) {
      for (Parameter* parameter : members) {
        parameter->on_use = [this, &sequence, index = std::ssize(sequence.units)](bool with_grad) {
          use(sequence, index, with_grad);
        };
      }
      sequence.units.push_back({.parameters = members});
    }
  }
}

ShardedParameters::~ShardedParameters() {
  for (Parameter& parameter : whole_) {
    parameter.shard = nullptr;
    parameter.on_use = nullptr;
  }
}

Tensor ShardedParameters::absent(const Tensor& like, at::ScalarType dtype) const {
  return nowhere_->view(0, {}, dtype).expand(like.sizes()).variable_data();
}

Tensor ShardedParameters::padded_like(const Parameter& parameter, const Tensor& shard) const {
  return at::empty({shard.numel() * group_of(parameter).size()}, shard.options());
}

void ShardedParameters::take_gradients() {
  for (Parameter& parameter : whole_) {
    if (!parameter.traits.trainable) continue;
    parameter.main_grad = absent(parameter.weight, parameter.shard->main_grad.scalar_type());
  }
}

void ShardedParameters::use(Sequence& sequence, int64_t index, bool with_grad) {
  if (index != sequence.current) move_to(sequence, index);
  Unit& unit = sequence.units[index];
  if (!with_grad || !unit.grads.empty()) return;
  for (Parameter* parameter : unit.parameters) {
    Tensor& padded = unit.grads.emplace_back();
    if (!parameter->traits.trainable) continue;
    padded = padded_like(*parameter, parameter->shard->main_grad).zero_();
    parameter->main_grad.set_data(shaped_like(padded, parameter->weight));
  }
}

void ShardedParameters::move_to(Sequence& sequence, int64_t index) {
  const int64_t count = std::ssize(sequence.units);
  const int64_t step = index == sequence.current - 1 ? -1 : 1;
  // At either end the pass turns round, so the unit that it came from is the next.
  const int64_t next = Range{0, count}.contains(index + step) ? index + step : index - step;
  if (sequence.current >= 0) start_reduction(sequence.units[sequence.current]);
  for (int64_t other = 0; other < count; ++other) {
    if (other != index && other != next) release(sequence.units[other]);
  }
  sequence.current = index;
  gather(sequence.units[index]);
  if (Range{0, count}.contains(next)) gather(sequence.units[next]);
  finish(sequence.units[index].gathers);
}

void ShardedParameters::gather(Unit& unit) {
  if (std::exchange(unit.gathered, true)) return;
  for (Parameter* parameter : unit.parameters) {
    const Tensor& shard = parameter->shard->read();
    require_resident(shard, "gather", parameter->name);
    const Tensor padded = padded_like(*parameter, shard);
    unit.gathers.push_back(group_of(*parameter).all_gather(padded, shard));
    parameter->weight.set_data(shaped_like(padded, parameter->weight));
  }
}

void ShardedParameters::release(Unit& unit) {
  if (!std::exchange(unit.gathered, false)) return;
  finish(unit.gathers);
  for (Parameter* parameter : unit.parameters) {
    parameter->weight.set_data(absent(parameter->weight, parameter->weight.scalar_type()));
  }
}

/// It runs beside the next unit's backward pass.
void ShardedParameters::start_reduction(Unit& unit) {
  if (unit.grads.empty()) return;
  finish(reductions_);
  for (size_t i = 0; i < unit.grads.size(); ++i) {
    if (!unit.grads[i].defined()) continue;
    Parameter& parameter = *unit.parameters[i];
    const Tensor& total = parameter.shard->main_grad;
    const Tensor part = at::empty_like(total);
    reductions_.emplace_back(
        [total, part,
         reduction = group_of(parameter).reduce_scatter(part, unit.grads[i])]() mutable {
          reduction.wait();
          total.add_(part);
        });
    parameter.main_grad.set_data(absent(parameter.weight, total.scalar_type()));
  }
  unit.grads.clear();
}

void ShardedParameters::release_all() {
  for (Sequence& sequence : sequences_) {
    for (Unit& unit : sequence.units) {
      start_reduction(unit);
      release(unit);
    }
    sequence.current = -1;
  }
  finish(reductions_);
}

int64_t ShardedParameters::gathered_bytes() const {
  int64_t bytes = 0;
  for (const Parameter& parameter : whole_) {
    if (parameter.shard != nullptr && is_resident(parameter.weight)) {
      bytes += parameter.weight.numel() * parameter.weight.element_size();
    }
  }
  return bytes;
}

}  // namespace ebb
