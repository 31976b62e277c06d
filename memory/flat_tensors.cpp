#include "memory/flat_tensors.h"

#include <map>
#include <mutex>

#include "core/error.h"
#include "core/parameter.h"

namespace ebb {
namespace {

/// Every FlatTensors of the process, by its buffer.
struct Holders {
  std::mutex mutex;
  std::map<const Region*, FlatTensors*> by_buffer;
};

Holders& holders() {
  static Holders instance;
  return instance;
}

void set_holder(const Region& buffer, FlatTensors* holder) {
  const std::scoped_lock lock(holders().mutex);
  holder != nullptr ? void(holders().by_buffer[&buffer] = holder)
                    : void(holders().by_buffer.erase(&buffer));
}

int64_t packed_bytes(const Tensor& tensor) {
  return round_up(tensor.numel() * tensor.element_size(), FlatTensors::kAlignment);
}

std::shared_ptr<Region> pack_into_region(const std::vector<Tensor>& tensors, at::Device device,
                                         int ranks) {
  const std::vector<std::vector<Tensor>> distinct = group_tied(tensors);
  int64_t bytes = 0;
  for (const std::vector<Tensor>& tied : distinct) {
    require(tied[0].dtype() == tensors[0].dtype(), "FlatTensors: expected one dtype, got ",
            tensors[0].dtype(), " and ", tied[0].dtype());
    require(tied[0].device() == device, "FlatTensors: expected tensors on ", device,
            ", got one on ", tied[0].device());
    if (!is_placeholder(tied[0])) require_resident(tied[0], "FlatTensors", "each tensor");
    bytes += packed_bytes(tied[0]);
  }
  const bool released = !tensors.empty() && std::ranges::all_of(tensors, is_placeholder);
  auto region = (released ? Region::reserve : Region::zeros)(
      device, round_up(bytes, ranks * FlatTensors::kAlignment));
  int64_t offset = 0;
  for (const std::vector<Tensor>& tied : distinct) {
    const Tensor place = region->view(offset, tied[0].sizes(), tied[0].scalar_type());
    relocate(tied[0], place);
    for (const Tensor& handle : tied) handle.set_data(place);
    offset += packed_bytes(place);
  }
  return region;
}

/// The addresses from a tensor's first element to past its last.
Range extent_of(const Tensor& tensor) {
  int64_t last = 0;
  for (int64_t dim = 0; dim < tensor.dim(); ++dim) {
    last += (tensor.size(dim) - 1) * tensor.stride(dim);
  }
  const auto start = reinterpret_cast<int64_t>(tensor.const_data_ptr());
  return {start, start + (last + 1) * tensor.element_size()};
}

}  // namespace

std::vector<std::vector<Tensor>> group_tied(const std::vector<Tensor>& tensors) {
  std::vector<std::vector<Tensor>> groups;
  for (const Tensor& tensor : tensors) {
    const auto tied = std::ranges::find_if(groups, [&](const std::vector<Tensor>& group) {
      return tensor.numel() > 0 && group[0].numel() > 0 &&
             extent_of(group[0]).intersect(extent_of(tensor)).size() > 0;
    });
    if (tied == groups.end()) {
      groups.push_back({tensor});
      continue;
    }
    const Tensor& first = tied->front();
    require(first.const_data_ptr() == tensor.const_data_ptr() && first.dtype() == tensor.dtype() &&
                first.sizes() == tensor.sizes() && first.strides() == tensor.strides(),
            "cannot pack tensors of shapes ", first.sizes(), " and ", tensor.sizes(),
            ": they overlap, but are not the same view");
    tied->push_back(tensor);
  }
  return groups;
}

FlatTensors::FlatTensors(const std::vector<Tensor>& tensors, CopyEngine& engine, StoreOptions store)
    : engine_(engine),
      options_(std::move(store)),
      views_(tensors),
      buffer_(pack_into_region(tensors, engine.device(), options_.shard_group.size())) {
  set_holder(*buffer_, this);
}

FlatTensors::FlatTensors(std::shared_ptr<Region> buffer, std::vector<Tensor> views,
                         CopyEngine& engine, StoreOptions store)
    : engine_(engine),
      options_(std::move(store)),
      views_(std::move(views)),
      buffer_(std::move(buffer)) {
  require(buffer_ && buffer_->bytes() % options_.shard_group.size() == 0,
          "FlatTensors: expected a buffer that ", options_.shard_group.size(), " ranks divide");
  for (const Tensor& view : views_) {
    require(Region::of(view) == buffer_.get(), "FlatTensors: a view lies outside the buffer");
  }
  set_holder(*buffer_, this);
}

FlatTensors* FlatTensors::of(const Region* buffer) {
  const std::scoped_lock lock(holders().mutex);
  const auto found = holders().by_buffer.find(buffer);
  return found == holders().by_buffer.end() ? nullptr : found->second;
}

FlatTensors::~FlatTensors() {
  last_move_.wait();
  buffer_->stored = nullptr;
  set_holder(*buffer_, nullptr);
}

Event FlatTensors::offload() {
  if (!resident() || write_count_in_store_ == write_count()) return release();
  allocate_store();
  engine_.compute().wait(last_move_);
  last_move_ = engine_.copy_out(store_, stored_part(buffer_->flat()));
  engine_.release(buffer_, last_move_);
  return last_move_;
}

Event FlatTensors::release() {
  if (!resident()) return last_move_;
  engine_.compute().wait(last_move_);
  last_move_ = engine_.compute().record();
  engine_.release(buffer_, last_move_);
  return last_move_;
}

Event FlatTensors::onload() {
  if (resident()) return last_move_;
  if (!store_.defined() && std::exchange(started_released_, false)) {
    engine_.map(*buffer_);
    buffer_->flat().zero_();
    return last_move_ = engine_.compute().record();
  }
  require(store_.defined(),
          "FlatTensors::onload: the buffer was released before it was ever stored");
  engine_.map(*buffer_);
  const Group& group = options_.shard_group;
  const Tensor whole = buffer_->flat();
  engine_.copy_in(group.shard(whole), options_.keep_whole ? group.shard(store_) : store_,
                  last_move_);
  const auto guard = engine_.inbound().use();
  group.all_gather(whole).wait();
  last_move_ = engine_.inbound().record();
  write_count_in_store_ = write_count();
  return last_move_;
}

Tensor FlatTensors::stored() const {
  last_move_.wait();
  return store_;
}

Tensor FlatTensors::stored_twin(const Tensor& view) {
  require(
      !resident() && options_.shard_group.size() == 1 && (store_.defined() || started_released_),
      "FlatTensors::stored_twin: expected a buffer that is stored, and not sharded");
  allocate_store();
  const int64_t offset =
      static_cast<const char*>(view.const_data_ptr()) - static_cast<char*>(buffer_->start());
  return store_.narrow(0, offset, view.numel() * view.element_size()).view(view.scalar_type());
}

void FlatTensors::allocate_store() {
  if (store_.defined()) return;
  const Tensor part = stored_part(buffer_->flat());
  store_ = on_disk_             ? engine_.allocate_on_disk(part.numel())
           : options_.on_device ? at::zeros_like(part)
                                : engine_.host_store().allocate(part.numel());
  buffer_->stored = [this] {
    return RegionBytes{
        stored(), options_.keep_whole ? 0 : options_.shard_group.shard(buffer_->bytes()).begin};
  };
}

void FlatTensors::store_on_disk() {
  require(!store_.defined(), "FlatTensors::store_on_disk: the store is in use already");
  on_disk_ = true;
}

void FlatTensors::store_whole() {
  require(!store_.defined(), "FlatTensors::store_whole: the store is in use already");
  options_.shard_group = Group();
}

Tensor FlatTensors::stored_part(const Tensor& whole) const {
  return options_.keep_whole ? whole : options_.shard_group.shard(whole);
}

int64_t FlatTensors::write_count() const {
  int64_t count = 0;
  for (const Tensor& view : views_) count += view._version();
  return count;
}

}  // namespace ebb
