#include "core/parameter.h"

#include "core/error.h"
#include "core/region.h"

namespace ebb {

Parameter::Parameter(std::string name, at::IntArrayRef shape, at::TensorOptions options,
                     ParameterTraits traits)
    : name(std::move(name)),
      traits(traits),
      weight(at::zeros({}, options).expand(shape).detach()) {}

void Parameter::allocate() {
  if (shard != nullptr) return shard->allocate();
  if (is_placeholder(weight)) return;
  if (!weight.is_contiguous()) relocate(weight, at::empty(weight.sizes(), weight.options()));
}

const Tensor& Parameter::grad() const {
  if (on_use) on_use(/*with_grad=*/true);
  return main_grad;
}

const Tensor& Parameter::read() const {
  if (on_use) on_use(/*with_grad=*/false);
  await_update();
  return weight;
}

void Parameter::await_update() const {
  if (written) Stream::current(weight.device()).wait(*std::exchange(written, std::nullopt));
}

void Parameter::require_weight(std::string_view operation) const {
  if (!streams_weight) require_resident(home().weight, operation, name);
}

void Parameter::require_grad(std::string_view operation) const {
  if (!streams_grad) require_resident(home().main_grad, operation, "the grad buffers");
}

void Parameter::gradient_added() {
  require(pending_gradients_ > 0, name, ": got a gradient that no forward pass announced");
  if (--pending_gradients_ == 0 && on_ready) on_ready();
}

Parameter& ParameterSet::add(std::string name, at::IntArrayRef shape, ParameterTraits traits,
                             std::optional<at::ScalarType> dtype) {
  return parameters_.emplace_back(std::move(name), shape, dtype ? options_.dtype(dtype) : options_,
                                  traits);
}

void ParameterSet::start_offloaded() {
  constexpr int64_t kBytes = sizeof(double);  // Tensors at the same address would count as tied.
  const auto nowhere = Region::reserve(options_.device(), std::ssize(parameters_) * kBytes);
  nowhere->is_placeholder = true;
  int64_t offset = 0;
  for (Parameter& parameter : parameters_) {
    const Tensor& weight = parameter.weight;
    weight.set_data(
        nowhere->view(offset, {}, weight.scalar_type()).expand(weight.sizes()).variable_data());
    offset += kBytes;
  }
}

void ParameterSet::require_resident(std::string_view operation) const {
  for (const Parameter& parameter : parameters_) parameter.require_weight(operation);
}

int64_t ParameterSet::numel() const {
  int64_t count = 0;
  for (const Parameter& parameter : parameters_) count += parameter.weight.numel();
  return count;
}

void relocate(const Tensor& tensor, const Tensor& place) {
  const at::NoGradGuard no_grad;
  if (!is_placeholder(tensor)) place.copy_(tensor);
  tensor.set_data(place);
}

}  // namespace ebb
