#include "optim/distributed_data_parallel.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace ebb {

DistributedDataParallel::DistributedDataParallel(ParameterSet& parameters,
                                                 std::shared_ptr<const BufferLayout> layout,
                                                 DdpOptions options, DataGroups groups)
    : parameters_(parameters),
      layout_(std::move(layout)),
      options_(options),
      groups_(std::move(groups)) {
  std::vector<std::pair<BufferKind, std::vector<Parameter*>>> buffers;
  std::map<const Parameter*, size_t> turn_in_backward;
  for (auto next = parameters.end(); next != parameters.begin();) {
    Parameter& parameter = *--next;
    if (!parameter.traits.trainable) continue;
    const BufferKind kind = layout_->buffer_for(
        parameter,
        options.accumulate_allreduce_grads_in_fp32 ? at::kFloat : parameter.weight.scalar_type());
    require(groups_.of(kind.expert).size() == groups_.of(parameter.traits.expert).size(),
            "DistributedDataParallel: only some ranks hold the expert ", parameter.name,
            ", but this layout would reduce it over all. Use v4");
    auto buffer = std::ranges::find(buffers, kind, [](const auto& entry) { return entry.first; });
    if (buffer == buffers.end()) buffer = buffers.insert(buffer, {kind, {}});
    buffer->second.push_back(&parameter);
    turn_in_backward.emplace(&parameter, turn_in_backward.size());
  }
  for (const auto& [kind, members] : buffers) add_buffer(kind, members);
  std::ranges::sort(buckets_, {}, [&](const std::unique_ptr<Bucket>& bucket) {
    return turn_in_backward.at(bucket->slots().back().parameter);
  });
}

void DistributedDataParallel::add_buffer(const BufferKind& kind,
                                         const std::vector<Parameter*>& members) {
  const Group& group = groups_.of(kind.expert);
  const int64_t elements =
      divide_up(mebibytes(options_.bucket_size_mb), dtype_bytes(kind.grad_dtype));
  for (const BucketPlan& plan : layout_->cut(members, elements, group.size())) {
    require(!plan.slots.empty(), "DistributedDataParallel: the layout made an empty bucket");
    Bucket& bucket = *buckets_.emplace_back(
        std::make_unique<Bucket>(kind, plan.capacity, group, parameters_.options().device()));
    for (const Slot& slot : plan.slots) {
      bucket.add(*slot.parameter, slot.range.begin);
      slot.parameter->on_ready = [this, &bucket] { on_gradient_ready(bucket); };
    }
  }
  for (const Parameter* member : members) {
    require(member->main_grad.defined(), "DistributedDataParallel: the layout left out ",
            member->name);
  }
}

void DistributedDataParallel::backward(const Tensor& loss, bool last_microbatch) {
  require_grad_buffers("backward");
  require(!in_last_microbatch_ && reductions_started_ == 0,
          "backward: the last microbatch has been; expected an optimizer step or zero_grads");
  accumulating_ = true;
  in_last_microbatch_ = last_microbatch;
  loss.backward();
}

void DistributedDataParallel::on_gradient_ready(Bucket& bucket) {
  accumulating_ = true;
  if (!in_last_microbatch_ || !layout_->overlaps_reduction()) return;
  bucket.check_in();
  // A full bucket waits for those before it, so that all ranks launch in one order.
  while (reductions_started_ < buckets_.size() && buckets_[reductions_started_]->full()) {
    start_next_reduction();
  }
}

void DistributedDataParallel::start_next_reduction() {
  buckets_[reductions_started_++]->start_reduction(options_.use_distributed_optimizer);
}

void DistributedDataParallel::finish_grad_sync() {
  require_grad_buffers("finish_grad_sync");
  accumulating_ = true;
  while (reductions_started_ < buckets_.size()) start_next_reduction();
  for (const auto& bucket : buckets_) bucket->drain();
}

void DistributedDataParallel::zero_grads() {
  require_grad_buffers("zero_grads");
  for (const auto& bucket : buckets_) bucket->reset();
  reductions_started_ = 0;
  accumulating_ = in_last_microbatch_ = false;
}

void DistributedDataParallel::require_grad_buffers(std::string_view operation) const {
  for (const auto& bucket : buckets_)
    require_resident(bucket->grads(), operation, "the grad buffers");
}

}  // namespace ebb
