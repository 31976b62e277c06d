#include "parallel/group.h"

#include <torch/csrc/distributed/c10d/Backend.hpp>

#include <map>
#include <numeric>

#include "core/error.h"
#include "parallel/activity.h"

namespace ebb {
namespace {

Collective running(c10::intrusive_ptr<c10d::Work> work) {
  return Collective([work = std::move(work)] {
    const Waiting waiting;
    work->wait();
  });
}

/// Starting a collective counts as waiting too, because NCCL connects to its peers on first use.
template <typename Start>
Collective started(const Start& start) {
  const Waiting waiting;
  return running(start());
}

}  // namespace

struct Group::Family {
  Connect connect;
  std::map<std::string, Group> children;
};

Group::Group(const c10::intrusive_ptr<c10d::Backend>& backend, at::Device device, Connect connect)
    : backend_(backend.get(), [backend](c10d::Backend*) { backend->shutdown(); }),
      family_(std::make_shared<Family>(Family{std::move(connect), {}})),
      device_(device),
      rank_(backend->getRank()),
      size_(backend->getSize()) {}

Group Group::fake(int rank, int size) {
  Group group;
  group.rank_ = rank;
  group.size_ = size;
  return group;
}

c10d::Backend& Group::backend() const {
  require(backend_ != nullptr, "Group: a fake process group has no collectives");
  return *backend_;
}

Group Group::split(const std::string& name, int size, int stride) const {
  require(size > 0 && size_ % (size * stride) == 0, "Group::split: ", size_, " ranks hold no ",
          size, " that are ", stride, " apart");
  const int member = rank_ / stride % size;
  return join(concat(name, "-", size, "-from-", rank_ - member * stride), member, size);
}

Group Group::ends() const {
  if (rank_ > 0 && rank_ < size_ - 1) return {};
  return join("ends", rank_ == 0 ? 0 : 1, std::min(size_, 2));
}

Group Group::join(const std::string& name, int member, int size) const {
  if (size == 1 || backend_ == nullptr) return fake(member, size);
  require(family_->connect != nullptr, "Group: this group was made without the means to split");
  if (!family_->children.contains(name)) {
    const Connect nested = [name, connect = family_->connect](const std::string& inner, int index,
                                                              int count) {
      return connect(name + "/" + inner, index, count);
    };
    const Group child(family_->connect(name, member, size), device_, nested);
    child.barrier();  // NCCL connects on first use.
    family_->children[name] = child;
  }
  return family_->children[name];
}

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
  return started([&] { return backend().allreduce(tensors); });
}

Collective Group::reduce_scatter(const Tensor& flat) const {
  return size_ == 1 ? Collective() : reduce_scatter(shard(flat), flat);
}

Collective Group::all_gather(const Tensor& flat) const {
  return size_ == 1 ? Collective() : all_gather(flat, shard(flat));
}

Collective Group::reduce_scatter(const Tensor& part, const Tensor& whole) const {
  Tensor input = whole.view(-1);
  Tensor output = part.view(-1);
  if (size_ > 1 && part.numel() > 0) {
    return started([&] { return backend()._reduce_scatter_base(output, input); });
  }
  output.copy_(input);
  return {};
}

Collective Group::all_gather(const Tensor& whole, const Tensor& part) const {
  Tensor input = part.view(-1);
  Tensor output = whole.view(-1);
  if (size_ > 1 && part.numel() > 0) {
    return started([&] { return backend()._allgather_base(output, input); });
  }
  output.copy_(input);
  return {};
}

Tensor Group::stack(const Tensor& tensor) const {
  std::vector<int64_t> shape = tensor.sizes().vec();
  shape.insert(shape.begin(), size_);
  Tensor all = at::empty(shape, tensor.options());
  all_gather(all, tensor.contiguous()).wait();
  return all;
}

Collective Group::broadcast(const Tensor& tensor, int root) const {
  if (size_ == 1 || tensor.numel() == 0) return {};
  std::vector<Tensor> tensors{tensor};
  return started([&] { return backend().broadcast(tensors, {.rootRank = root}); });
}

Tensor Group::all_to_all(const Tensor& rows, std::vector<int64_t> sent,
                         std::vector<int64_t> received) const {
  if (size_ == 1) return rows;
  Tensor input = rows.contiguous();
  Tensor output =
      at::empty({std::reduce(received.begin(), received.end()), rows.size(1)}, rows.options());
  started([&] { return backend().alltoall_base(output, input, received, sent); }).wait();
  return output;
}

void Group::exchange(int peer, const Tensor& outgoing, const Tensor& incoming) const {
  const Waiting waiting;
  const bool batched = device_.is_cuda();
  std::vector<Tensor> sent{outgoing};
  std::vector<Tensor> received{incoming};
  std::vector<c10::intrusive_ptr<c10d::Work>> transfers;
  if (batched) backend().startCoalescing();
  if (outgoing.defined()) transfers.push_back(backend().send(sent, peer, /*tag=*/0));
  if (incoming.defined()) transfers.push_back(backend().recv(received, peer, /*tag=*/0));
  if (batched) transfers = {backend().endCoalescing()};
  for (const auto& transfer : transfers) running(transfer).wait();
}

Tensor Group::sum(const Tensor& tensor) const {
  if (size_ == 1) return download(tensor);
  const Waiting waiting;  // On a GPU it is the download that waits.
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

std::string Group::first_text(const std::optional<std::string>& offered) const {
  const bool sends = min(offered ? rank_ : size_) == rank_;
  const Tensor bytes = at::zeros({max(sends ? std::ssize(*offered) : 0)}, at::kByte);
  if (bytes.numel() == 0) return "";
  if (sends) std::ranges::copy(*offered, bytes.data_ptr<uint8_t>());
  const Tensor all = sum(bytes);
  return {all.const_data_ptr<uint8_t>(), all.const_data_ptr<uint8_t>() + all.numel()};
}

}  // namespace ebb
