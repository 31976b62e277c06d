#include "parallel/group.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include "core/error.h"

namespace ebb {
namespace {

Collective running(c10::intrusive_ptr<c10d::Work> work) {
  return Collective([work = std::move(work)] { work->wait(); });
}

}  // namespace

Group::Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device)
    : backend_(backend.get(), [backend](c10d::Backend*) { backend->shutdown(); }),
      device_(device),
      rank_(backend->getRank()),
      size_(backend->getSize()) {}

Tensor Group::shard(const Tensor& flat) const {
  require(flat.dim() == 1 && flat.numel() % size_ == 0,
          "Group::shard: expected a flat tensor that ", size_, " ranks divide, got shape ",
          flat.sizes());
  const Range own = shard(flat.numel());
  return flat.slice(0, own.begin, own.end);
}

Collective Group::all_reduce(const Tensor& tensor) const {
  if (size_ == 1 || tensor.numel() == 0) return {};
  std::vector<Tensor> tensors{tensor};
  return running(backend_->allreduce(tensors));
}

Collective Group::reduce_scatter(const Tensor& flat) const {
  if (size_ == 1 || flat.numel() == 0) return {};
  Tensor whole = flat;
  Tensor own = shard(flat);
  return running(backend_->_reduce_scatter_base(own, whole));
}

Collective Group::all_gather(const Tensor& flat) const {
  if (size_ == 1 || flat.numel() == 0) return {};
  Tensor whole = flat;
  Tensor own = shard(flat);
  return running(backend_->_allgather_base(whole, own));
}

Tensor Group::sum(const Tensor& tensor) const {
  if (size_ == 1) return download(tensor);
  const Tensor total =
      tensor.device() == device_ ? tensor.clone() : upload(download(tensor), device_);
  all_reduce(total).wait();
  return download(total);
}

int64_t Group::min(int64_t value) const {
  const Tensor values = at::zeros({size_}, at::kLong);
  values[rank_] = value;
  return sum(values).min().item<int64_t>();
}

}  // namespace ebb
