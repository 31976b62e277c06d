#include "optim/distributed_data_parallel.h"

#include <algorithm>
#include <map>

#include "core/error.h"

namespace ebb {
namespace {

BucketPlan with_aligned_shards(BucketPlan plan, int64_t alignment, int ranks) {
  if (alignment == 1 || ranks == 1) return plan;
  int64_t padding = 0;
  for (Slot& slot : plan.slots) {
    padding = round_up(slot.range.begin + padding, alignment) - slot.range.begin;
    slot.range = slot.range.shifted(padding);
  }
  plan.capacity = round_up(plan.capacity + padding, alignment * ranks);
  return plan;
}

}  // namespace

std::vector<PlannedBucket> plan_buckets(ParameterSet& parameters, const BufferLayout& layout,
                                        const DdpOptions& options, int dense_ranks,
                                        int expert_ranks) {
  std::vector<std::pair<BufferKind, std::vector<Parameter*>>> buffers;
  std::map<const Parameter*, size_t> turn_in_backward;
  for (auto next = parameters.end(); next != parameters.begin();) {
    Parameter& parameter = *--next;
    if (!parameter.traits.trainable) continue;
    const BufferKind kind = layout.buffer_for(parameter, options.accumulate_allreduce_grads_in_fp32
                                                             ? at::kFloat
                                                             : parameter.weight.scalar_type());
    require(kind.expert == parameter.traits.expert || dense_ranks == expert_ranks,
            "DistributedDataParallel: only some ranks hold the expert ", parameter.name,
            ", but this layout would reduce it over all. Use v4");
    auto buffer = std::ranges::find(buffers, kind, [](const auto& entry) { return entry.first; });
    if (buffer == buffers.end()) buffer = buffers.insert(buffer, {kind, {}});
    buffer->second.push_back(&parameter);
    turn_in_backward.emplace(&parameter, turn_in_backward.size());
  }
  std::vector<PlannedBucket> buckets;
  for (const auto& [kind, members] : buffers) {
    const int64_t elements =
        divide_up(mebibytes(options.bucket_size_mb), dtype_bytes(kind.grad_dtype));
    const int ranks = kind.expert ? expert_ranks : dense_ranks;
    for (const BucketPlan& plan : layout.cut(members, elements, ranks)) {
      require(!plan.slots.empty(), "DistributedDataParallel: the layout made an empty bucket");
      buckets.push_back({with_aligned_shards(plan, options.shard_alignment, ranks), kind});
    }
  }
  std::ranges::sort(buckets, {}, [&](const PlannedBucket& bucket) {
    return turn_in_backward.at(bucket.slots.back().parameter);
  });
  return buckets;
}

DistributedDataParallel::DistributedDataParallel(ParameterSet& parameters,
                                                 std::shared_ptr<const BufferLayout> layout,
                                                 DdpOptions options, DataGroups groups,
                                                 std::vector<SharedElements> shared)
    : parameters_(parameters),
      layout_(std::move(layout)),
      options_(options),
      groups_(std::move(groups)) {
  for (SharedElements& each : shared) shared_.emplace(each.parameter, std::move(each));
  for (const PlannedBucket& plan :
       plan_buckets(parameters, *layout_, options, groups_.dense.size(), groups_.expert.size())) {
    const bool streams_grads = buckets_.size() >= options.kept_grad_buckets.value_or(SIZE_MAX);
    Bucket& bucket = *buckets_.emplace_back(std::make_unique<Bucket>(
        plan.kind, plan.capacity, groups_.of(plan.kind.expert), parameters.options().device(),
        streams_grads, is_placeholder(plan.slots.front().parameter->weight)));
    for (const Slot& slot : plan.slots) {
      bucket.add(*slot.parameter, slot.range.begin);
      slot.parameter->on_ready = [this, &bucket] { on_gradient_ready(bucket); };
    }
  }
  for (const Parameter& parameter : parameters) {
    require(parameter.main_grad.defined() || !parameter.traits.trainable,
            "DistributedDataParallel: the layout left out ", parameter.name);
  }
}

void DistributedDataParallel::backward(const Tensor& loss, bool last_microbatch,
                                       const Tensor& grad) {
  require_grad_buffers("backward");
  require(!in_last_microbatch_ && reductions_started_ == 0,
          "backward: the last microbatch has been; expected an optimizer step or zero_grads");
  accumulating_ = true;
  in_last_microbatch_ = last_microbatch;
  if (in_last_microbatch_ && watch_) watch_();
  loss.backward(grad);
}

void DistributedDataParallel::on_gradient_ready(Bucket& bucket) {
  accumulating_ = true;
  if (in_last_microbatch_ && watch_) watch_();
  if (!in_last_microbatch_ || !layout_->overlaps_reduction() || bucket.streams_grads()) return;
  if (std::ranges::any_of(shared_in(bucket), &SharedElements::across_stages)) return;
  bucket.check_in();
  // A full bucket waits for those before it, so that all ranks launch in one order.
  while (reductions_started_ < buckets_.size() && buckets_[reductions_started_]->full()) {
    start_next_reduction();
  }
}

void DistributedDataParallel::start_next_reduction() {
  Bucket& bucket = *buckets_[reductions_started_++];
  if (!bucket.streams_grads()) return start_reduction(bucket);
  if (bucket.group().size() == 1 && shared_in(bucket).empty()) return;
  streamer_->with_grads(bucket, [&] {
    start_reduction(bucket);
    bucket.drain();
  });
}

void DistributedDataParallel::start_reduction(Bucket& bucket) const {
  for (const SharedElements& shared : shared_in(bucket)) {
    const Tensor grad = part_of(bucket.grads(), shared.elements);
    // Stages cut their buckets differently, so their reductions would round differently, and the
    // copies would drift apart. So one rank brings the whole sum, and the others zeros.
    if (shared.across_stages) bucket.group().all_reduce(grad).wait();
    if (shared.across_stages && bucket.group().rank() > 0) {
      grad.zero_();
    } else {
      shared.group.all_reduce(grad).wait();
    }
  }
  bucket.start_reduction(options_.use_distributed_optimizer);
}

/// Their elements count from the bucket's start, and rise.
std::vector<SharedElements> DistributedDataParallel::shared_in(const Bucket& bucket) const {
  std::vector<SharedElements> found;
  if (shared_.empty()) return found;
  for (const Slot& slot : bucket.slots()) {
    for (auto [next, end] = shared_.equal_range(slot.parameter); next != end; ++next) {
      found.push_back(next->second);
      found.back().elements = next->second.elements.shifted(slot.range.begin);
    }
  }
  return found;
}

std::vector<Range> DistributedDataParallel::counted_part(const Bucket& bucket) const {
  std::vector<Range> runs = {{0, bucket.capacity()}};
  for (const SharedElements& shared : shared_in(bucket)) {
    if (shared.group.rank() == 0) continue;
    runs.back().end = shared.elements.begin;
    runs.push_back({shared.elements.end, bucket.capacity()});
  }
  for (Range& run : runs) run = run.intersect(bucket.shard());
  std::erase_if(runs, [](Range run) { return run.size() == 0; });
  return runs;
}

void DistributedDataParallel::finish_grad_sync() {
  require_grad_buffers("finish_grad_sync");
  accumulating_ = true;
  if (streamer_ != nullptr) streamer_->complete_grads();
  while (reductions_started_ < buckets_.size()) start_next_reduction();
  for (const auto& bucket : buckets_) bucket->drain();
}

void DistributedDataParallel::zero_grads() {
  require_grad_buffers("zero_grads");
  if (streamer_ != nullptr) streamer_->forget_grads();
  for (const auto& bucket : buckets_) bucket->reset();
  reductions_started_ = 0;
  accumulating_ = in_last_microbatch_ = false;
}

void DistributedDataParallel::require_grad_buffers(std::string_view operation) const {
  for (const auto& bucket : buckets_) {
    if (bucket->streams_grads() && bucket->slots().front().parameter->streams_grad) continue;
    require_resident(bucket->grads(), operation, "the grad buffers");
  }
}

}  // namespace ebb
