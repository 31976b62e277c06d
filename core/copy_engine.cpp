#include "core/copy_engine.h"

#include "core/disk_tier.h"
#include "core/error.h"
#include "core/text.h"

namespace ebb {

CopyEngine::CopyEngine(at::Device device, int64_t host_budget_bytes)
    : device_(device),
      inbound_{"copies in", Stream::create(device)},
      outbound_{"copies out", Stream::create(device)},
      host_store_(device, host_budget_bytes) {}

Event CopyEngine::copy(const Lane& lane, const Event& after, const Tensor& target,
                       const Tensor& source) {
  const auto guard = lane.stream.use();
  lane.stream.wait(after);
  const Event begun = timeline_ != nullptr ? lane.stream.record() : Event();
  if (detail::backing_of(target) || detail::backing_of(source)) {
    lane.stream.wait(disk().copy(lane.stream.record(), target, source));
  } else {
    target.copy_(source, /*non_blocking=*/true);
  }
  Event ended = lane.stream.record();
  const auto bytes = static_cast<int64_t>(source.nbytes());
  moved_bytes_ += bytes;
  if (timeline_ != nullptr) timeline_->add(lane.name, format_bytes(bytes), begun, ended, bytes);
  return ended;
}

void CopyEngine::open_disk(const detail::DiskOptions& options) {
  disk_ = std::make_shared<detail::DiskTier>(device_, host_store_, options);
}

detail::DiskTier& CopyEngine::disk() const {
  require(disk_ != nullptr, "CopyEngine: state is planned for the disk, but none has been opened");
  return *disk_;
}

Tensor CopyEngine::allocate_on_disk(int64_t bytes) { return disk().allocate(bytes); }

int64_t CopyEngine::disk_bytes() const { return disk_ ? disk_->used_bytes() : 0; }

void CopyEngine::check_disk() const {
  if (disk_) disk_->check();
}

void CopyEngine::release(const std::shared_ptr<Region>& region, const Event& last_use) {
  region->release(last_use);
  std::erase_if(releasing_, [](const std::weak_ptr<Region>& entry) {
    return entry.expired() || !entry.lock()->releasing();
  });
  if (region->releasing()) releasing_.push_back(region);
}

void CopyEngine::reclaim(const Region& region) {
  if (!region.releasing()) return;
  // Those released before it will be free no later.
  auto place = reclaimed_.begin();
  for (const std::weak_ptr<Region>& entry : releasing_) {
    const std::shared_ptr<Region> earlier = entry.lock();
    if (earlier.get() == &region) {
      reclaimed_.insert(place, earlier);
      return;
    }
    if (place != reclaimed_.end() && *place == earlier) ++place;
  }
}

void CopyEngine::map(Region& region) {
  while (!reclaimed_.empty() && reclaimed_room_ < region.bytes()) reclaim_one();
  reclaimed_room_ = std::max<int64_t>(0, reclaimed_room_ - region.bytes());
  region.map();
}

void CopyEngine::reclaim_one() {
  reclaimed_.front()->finish_release();
  reclaimed_room_ += reclaimed_.front()->bytes();
  reclaimed_.pop_front();
}

void CopyEngine::finish_reclaiming() {
  while (!reclaimed_.empty()) reclaim_one();
  reclaimed_room_ = 0;
}

void CopyEngine::finish_releases() {
  finish_reclaiming();
  for (const std::weak_ptr<Region>& entry : std::exchange(releasing_, {})) {
    if (const auto region = entry.lock()) region->finish_release();
  }
}

}  // namespace ebb
