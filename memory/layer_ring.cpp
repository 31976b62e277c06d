#include "memory/layer_ring.h"

#include <numeric>

#include "core/error.h"

namespace ebb::detail {
namespace {

constexpr int64_t kAlignment = FlatTensors::kAlignment;

int64_t bytes_of(const Tensor& tensor) { return tensor.numel() * tensor.element_size(); }

/// A copy keeps its tensor's alignment, because libraries choose their kernels by it.
int64_t misalignment(const Tensor& home) {
  if (is_placeholder(home)) return 0;
  return static_cast<int64_t>(reinterpret_cast<uintptr_t>(home.const_data_ptr()) % kAlignment);
}

FlatTensors* holder_of(const Tensor& home) { return FlatTensors::of(Region::of(home)); }

}  // namespace

int64_t LayerRing::room_for(int64_t bytes) { return round_up(bytes, kAlignment) + kAlignment; }

// One block is in use and the next is on its way in. Of gradients, the last is on its way out too.
// The embeddings and the head can be several times as large, and get room for only one neighbour.
int64_t LayerRing::bytes(const std::vector<int64_t>& layer_bytes, Kind kind, bool prefetches) {
  const int64_t largest = std::ranges::max(layer_bytes);
  if (!prefetches || layer_bytes.size() < 3) return largest;
  const int64_t block = *std::max_element(layer_bytes.begin() + 1, layer_bytes.end() - 1);
  return std::min(std::max(largest + block, (kind == Kind::kGrads ? 3 : 2) * block),
                  std::reduce(layer_bytes.begin(), layer_bytes.end()));
}

LayerRing::LayerRing(Kind kind, std::vector<Layer> layers, int64_t bytes, CopyEngine& engine)
    : kind_(kind),
      layers_(std::move(layers)),
      engine_(engine),
      inbound_{kind == Kind::kGrads ? "gradients in" : "layers in",
               Stream::create(engine.device())},
      outbound_{kind == Kind::kGrads ? "gradients out" : "layers out",
                Stream::create(engine.device())},
      region_(Region::reserve(engine.device(), bytes)),
      stored_(layers_.size(), kind == Kind::kWeights) {}

LayerRing::~LayerRing() {
  if (!attached_) return;
  for (const Copy& copy : visits_.front().copies) copy.member->tensor.set_data(copy.home);
}

void LayerRing::map() { engine_.map(*region_); }

void LayerRing::release() {
  settle();
  for (const auto& [place, event] : std::exchange(freed_, {})) engine_.compute().wait(event);
  engine_.release(region_, engine_.compute().record());
}

void LayerRing::expect(const std::vector<size_t>& order) {
  settle();
  std::ranges::unique_copy(order, std::back_inserter(expected_));
  prefetch();
}

void LayerRing::use(size_t layer) {
  if (attached_ && visits_.front().layer == layer) return;
  while (!visits_.empty() && (attached_ || visits_.front().layer != layer)) end_visit();
  if (visits_.empty()) {
    const auto found = std::ranges::find(expected_, layer);
    if (found != expected_.end()) expected_.erase(expected_.begin(), found + 1);
    require(start_visit(layer), "LayerRing: a layer is larger than the window");
  }
  attach();
  prefetch();
}

void LayerRing::settle() {
  expected_.clear();
  while (!visits_.empty()) end_visit();
}

void LayerRing::zero_unused() {
  settle();
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    if (!stored_[layer]) use(layer);
  }
  settle();
}

/// A layer that is in the ring already may yet be written, so its next visit has to wait.
void LayerRing::prefetch() {
  while (!expected_.empty() && std::ranges::count(visits_, expected_.front(), &Visit::layer) == 0 &&
         start_visit(expected_.front())) {
    expected_.pop_front();
  }
}

/// Returns false if the layers that are in the ring leave no room.
bool LayerRing::start_visit(size_t layer) {
  int64_t bytes = 0;
  for (const Member& member : layers_[layer]) {
    if (!is_resident(member.tensor)) bytes += room_for(bytes_of(member.tensor));
  }
  const Range place =
      Range{0, bytes}.shifted(next_place_ + bytes <= region_->bytes() ? next_place_ : 0);
  const auto overlaps = [&](Range other) { return other.intersect(place).size() > 0; };
  if (place.end > region_->bytes() || std::ranges::any_of(visits_, overlaps, &Visit::place)) {
    return false;
  }
  next_place_ = place.end;
  std::erase_if(freed_, [&](const std::pair<Range, Event>& freed) {
    if (overlaps(freed.first)) inbound_.stream.wait(freed.second);
    return overlaps(freed.first);
  });

  Visit& visit = visits_.emplace_back(Visit{layer, place});
  int64_t offset = place.begin;
  std::vector<Event> arrivals;
  for (const Member& member : layers_[layer]) {
    FlatTensors* holder = holder_of(member.tensor);
    const Event moved = holder != nullptr ? holder->last_move() : Event();
    if (is_resident(member.tensor)) {
      arrivals.push_back(moved);  // It may have been prefetched whole, for a later phase.
      continue;
    }
    const Tensor home = member.tensor.variable_data();
    const Tensor on_device =
        region_->view(offset + misalignment(home), home.sizes(), home.scalar_type());
    offset += room_for(bytes_of(home));
    if (stored_[layer]) {
      const Event read =
          engine_.copy(inbound_, moved, on_device.view(-1),
                       holder != nullptr ? holder->stored_twin(home) : member.source);
      if (holder != nullptr) holder->store_written(read);
    } else {
      const auto guard = inbound_.stream.use();
      inbound_.stream.wait(moved);
      on_device.zero_();
    }
    visit.copies.push_back({&member, home, on_device});
  }
  if (bytes > 0) arrivals.push_back(inbound_.stream.record());
  visit.arrived = Event::all(arrivals);
  return true;
}

void LayerRing::attach() {
  engine_.compute().wait(visits_.front().arrived);
  for (Copy& copy : visits_.front().copies) {
    copy.member->tensor.set_data(copy.on_device);
    copy.version = copy.member->tensor._version();
  }
  attached_ = true;
}

void LayerRing::end_visit() {
  const Visit visit = std::move(visits_.front());
  visits_.pop_front();
  const bool used = std::exchange(attached_, false);
  engine_.compute().wait(visit.arrived);
  const Event last_use = engine_.compute().record();
  Event freed = last_use;
  if (used) stored_[visit.layer] = true;
  for (size_t i = 0; used && i < visit.copies.size(); ++i) {
    const auto& [member, home, on_device, version] = visit.copies[i];
    const bool changed = kind_ == Kind::kGrads || member->tensor._version() != version;
    member->tensor.set_data(home);
    require(on_device.storage().use_count() == 1, member->name,
            " is streamed, but a view of it has outlived its layer's turn. Read it again in the "
            "backward pass, or set memory.stream_layers to never");
    if (!changed) continue;
    FlatTensors* holder = holder_of(home);
    freed = engine_.copy(outbound_, last_use,
                         holder != nullptr ? holder->stored_twin(home) : member->source,
                         on_device.view(-1));
    if (holder != nullptr) holder->store_written(Event::all({holder->last_move(), freed}));
  }
  if (visit.place.size() > 0) freed_.emplace_back(visit.place, freed);
}

}  // namespace ebb::detail
