#include "memory/moment_prefetch.h"

#include "core/cuda/runtime.h"
#include "memory/flat_tensors.h"
#include "memory/prefetch_room.h"

namespace ebb::detail {

MomentPrefetch::MomentPrefetch(MixedPrecisionOptimizer& optimizer, CopyEngine& engine,
                               CopyEngine::Lane lane)
    : optimizer_(optimizer),
      streamer_(*optimizer.streamer()),
      engine_(engine),
      lane_(std::move(lane)),
      moments_(optimizer.offloaded_moments()) {
  optimizer.stream_through(this);
  // Without expandable segments, a copy would pin a whole block that the pass may need again.
  if (engine.device().is_cuda() && cuda::has_expandable_segments()) {
    optimizer.model().watch_last_backward([this] { follow_backward(); });
  }
}

void MomentPrefetch::follow_backward() {
  const int64_t allocated = cuda::allocated_bytes() - held_bytes_;
  if (!allocated_before_backward_) allocated_before_backward_ = allocated;
  fill(prefetch_room(*allocated_before_backward_ - allocated));
}

void MomentPrefetch::fill(int64_t bytes) {
  while (copies_.size() < moments_.size()) {
    const Tensor& part = moments_[copies_.size()];
    const int64_t size = part.numel() * part.element_size();
    if (held_bytes_ + size > bytes) return;
    FlatTensors& state = *FlatTensors::of(Region::of(part));
    // The allocator hands out memory that work queued on the compute stream may still use.
    Copy& copy = copies_.emplace_back(Copy{at::empty(part.sizes(), part.options())});
    held_bytes_ += size;
    lane_.stream.wait(state.last_move());
    copy.arrived =
        engine_.copy(lane_, engine_.compute().record(), copy.on_device, state.stored_twin(part));
  }
}

void MomentPrefetch::visit(const std::vector<Tensor>& parts,
                           const std::function<void(const std::vector<Tensor>&)>& work) {
  finish();
  streamer_.visit(parts, work);
}

void MomentPrefetch::visit_parts(const std::vector<Tensor>& parts, const std::vector<bool>& written,
                                 const std::function<void(const std::vector<Tensor>&)>& work) {
  if (before_use_) std::exchange(before_use_, nullptr)();
  const size_t used_before = used_copies_;
  std::vector<Tensor> given = parts;
  for (size_t i = 0; i < parts.size() && used_copies_ < copies_.size(); ++i) {
    const Tensor& next = moments_[used_copies_];
    if (Region::of(parts[i]) != Region::of(next)) continue;
    if (written[i]) {
      finish();  // The copies are about to be stale.
    } else if (parts[i].const_data_ptr() == next.const_data_ptr() &&
               parts[i].numel() == next.numel()) {
      engine_.compute().wait(copies_[used_copies_].arrived);
      given[i] = copies_[used_copies_++].on_device;
    }
  }
  streamer_.visit_parts(given, written, work);
  if (used_copies_ > used_before) last_use_ = engine_.compute().record();
}

void MomentPrefetch::finish() {
  if (optimizer_.streamer() != this) return;
  optimizer_.stream_through(&streamer_);
  optimizer_.model().watch_last_backward(nullptr);
  // The allocator knows of neither the copies' stream nor the step's.
  if (!copies_.empty()) Event::all({copies_.back().arrived, last_use_}).wait();
  moments_.clear();
  copies_.clear();
  used_copies_ = 0;
  held_bytes_ = 0;
}

}  // namespace ebb::detail
