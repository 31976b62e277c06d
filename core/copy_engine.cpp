#include "core/copy_engine.h"

namespace ebb {

CopyEngine::CopyEngine(at::Device device, int64_t host_budget_bytes)
    : device_(device),
      inbound_(Stream::create(device)),
      outbound_(Stream::create(device)),
      host_store_(device, host_budget_bytes) {}

Event CopyEngine::copy_out(const Tensor& store, const Tensor& source) {
  return copy(outbound_, compute().record(), store, source);
}

Event CopyEngine::copy_in(const Tensor& target, const Tensor& store, const Event& stored) {
  return copy(inbound_, stored, target, store);
}

Event CopyEngine::copy(const Stream& stream, const Event& after, const Tensor& target,
                       const Tensor& source) {
  const auto guard = stream.use();
  stream.wait(after);
  target.copy_(source, /*non_blocking=*/true);
  moved_bytes_ += static_cast<int64_t>(source.nbytes());
  return stream.record();
}

void CopyEngine::release(const std::shared_ptr<Region>& region, const Event& last_use) {
  const bool waits = !last_use.done();
  region->release(last_use);
  if (waits) releasing_.push_back(region);
}

void CopyEngine::finish_releases() {
  for (const std::weak_ptr<Region>& entry : releasing_) {
    if (const auto region = entry.lock()) region->finish_release();
  }
  releasing_.clear();
}

}  // namespace ebb
