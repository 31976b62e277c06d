#include "optim/bucket.h"

#include "core/error.h"

namespace ebb {

Tensor Slot::weight_in(Range part) const {
  return parameter->weight.view(-1).slice(0, part.begin - range.begin, part.end - range.begin);
}

Bucket::Bucket(BufferKind kind, int64_t capacity, Group group, at::Device device,
               bool streams_grads, bool starts_offloaded)
    : kind_(kind), capacity_(capacity), group_(std::move(group)), streams_grads_(streams_grads) {
  require(capacity % group_.size() == 0, "Bucket: expected a capacity that ", group_.size(),
          " ranks divide, got ", capacity);
  const auto buffer = [&](at::ScalarType dtype, bool released) {
    return (released ? Region::reserve : Region::zeros)(device, capacity * dtype_bytes(dtype));
  };
  grad_region_ = buffer(kind.grad_dtype, streams_grads);
  if (kind.weight_dtype) weight_region_ = buffer(*kind.weight_dtype, starts_offloaded);
}

Bucket::~Bucket() {
  for (const Slot& slot : slots_) {
    slot.parameter->main_grad = Tensor();
    slot.parameter->on_ready = nullptr;
  }
}

void Bucket::add(Parameter& parameter, int64_t offset) {
  const Tensor& weight = parameter.weight;
  const at::ScalarType dtype = weight.scalar_type();
  const Range range{offset, offset + weight.numel()};
  const int64_t first_free = slots_.empty() ? 0 : slots_.back().range.end;
  require(!parameter.main_grad.defined(), "Bucket::add: ", parameter.name,
          " is in a buffer already");
  require(kind_.weight_dtype.value_or(dtype) == dtype &&
              (kind_.grad_dtype == at::kFloat || kind_.grad_dtype == dtype),
          "Bucket::add: expected dtype ",
          precision_name(kind_.weight_dtype.value_or(kind_.grad_dtype)), ", but ", parameter.name,
          " is ", precision_name(dtype));
  require(range.begin >= first_free && range.end <= capacity_, "Bucket::add: ", parameter.name,
          " needs elements ", range.begin, " to ", range.end, ", but only ", first_free,
          " to the capacity of ", capacity_, " are free");
  if (!is_placeholder(weight)) require_resident(weight, "Bucket::add", parameter.name);

  const auto view_in = [&](Region& region, at::ScalarType type) {
    return region.view(offset * dtype_bytes(type), weight.sizes(), type);
  };
  parameter.main_grad = view_in(*grad_region_, kind_.grad_dtype);
  if (weight_region_) relocate(weight, view_in(*weight_region_, dtype));
  slots_.push_back({&parameter, range});
}

void Bucket::start_reduction(bool scatter) {
  reduction_ = scatter ? group_.reduce_scatter(grads()) : group_.all_reduce(grads());
}

void Bucket::reset() {
  drain();
  if (!streams_grads_) grads().zero_();
  checked_in_ = 0;
}

void Bucket::release_grads(CopyEngine& engine) {
  drain();
  engine.release(grad_region_, engine.compute().record());
}

void Bucket::rebuild_grads() {
  if (!streams_grads_) grad_region_->map();
  reset();
}

std::vector<Tensor> Bucket::weights() const {
  std::vector<Tensor> tensors;
  tensors.reserve(slots_.size());
  for (const Slot& slot : slots_) tensors.push_back(slot.parameter->weight);
  return tensors;
}

}  // namespace ebb
