// The tensors belong to LibTorch's allocator, which reuses memory in the order of the compute
// stream. So compute waits for a tensor's copy before the tensor is dropped.
#include "memory/activation_window.h"

#include "core/error.h"

namespace ebb::detail {

ActivationWindow::ActivationWindow(CopyEngine& engine, int64_t store_bytes)
    : engine_(engine),
      inbound_{"activations in", Stream::create(engine.device())},
      outbound_{"activations out", Stream::create(engine.device())},
      store_(engine.host_store().allocate(store_bytes)) {}

void ActivationWindow::begin(int64_t count, int64_t microbatches) {
  entries_.clear();
  used_bytes_ = 0;
  depth_ = depth(microbatches);
  offloaded_count_ = store_.numel() > 0 ? count - depth_ : 0;
}

void ActivationWindow::push(Tensors tensors) {
  Entry& entry = entries_.emplace_back(Entry{std::move(tensors)});
  const int64_t index = std::ssize(entries_) - 1;
  for (size_t i = 0; index < offloaded_count_ && i < entry.on_device.size(); ++i) {
    Tensor& tensor = entry.on_device[i];
    Tensor& stored = entry.stored.emplace_back();
    if (!tensor.defined()) continue;
    tensor = tensor.contiguous();
    const Range place = Range{0, tensor.numel() * tensor.element_size()}.shifted(used_bytes_);
    require(place.end <= store_.numel(), "ActivationWindow: the wave is larger than was planned");
    used_bytes_ = round_up(place.end, kAlignment);
    stored = part_of(store_, place).view(tensor.scalar_type()).view(tensor.sizes());
    entry.moved = engine_.copy(outbound_, engine_.compute().record(), stored, tensor);
  }
  if (!Range{0, offloaded_count_}.contains(index - depth_)) return;
  Entry& earlier = entries_[index - depth_];
  engine_.compute().wait(earlier.moved);
  earlier.on_device.clear();
}

Tensors ActivationWindow::pop() {
  Entry entry = std::move(entries_.back());
  entries_.pop_back();
  const int64_t next = std::ssize(entries_) - depth_;
  if (Range{0, offloaded_count_}.contains(next)) prefetch(entries_[next]);
  engine_.compute().wait(entry.moved);
  return std::move(entry.on_device);
}

void ActivationWindow::prefetch(Entry& entry) {
  for (const Tensor& stored : entry.stored) {
    Tensor& tensor = entry.on_device.emplace_back();
    if (!stored.defined()) continue;
    tensor = at::empty(stored.sizes(), stored.options().device(engine_.device()));
    entry.moved = engine_.copy(inbound_, engine_.compute().record(), tensor, stored);
  }
}

}  // namespace ebb::detail
