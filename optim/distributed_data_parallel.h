#pragma once

#include <map>
#include <memory>
#include <vector>

#include "optim/bucket_streamer.h"
#include "optim/buffer_layout.h"

namespace ebb {

/// The ranks that hold the same parameters as this one.
struct DataGroups {
  Group dense;
  Group expert = dense;
  Group all = dense;  ///< The ranks that hold the whole model between them, with its replicas.

  const Group& of(bool is_expert) const { return is_expert ? expert : dense; }
};

/// Elements that other parts of a split model hold too. Each rank computes a share of their
/// gradient.
struct SharedElements {
  Parameter* parameter = nullptr;
  Range elements;
  Group group;
  bool across_stages = false;  ///< The others finish their backward passes at other times.
};

struct DdpOptions {
  bool use_distributed_optimizer = false;  ///< Reduce-scatter, not all-reduce.
  bool accumulate_allreduce_grads_in_fp32 = true;
  double bucket_size_mb = 256;  ///< The size of a gradient bucket. 0 is no limit.
  /// If it is set, only so many of the first buckets have their gradients on the device. The others
  /// need a memory manager that streams them.
  std::optional<size_t> kept_grad_buckets;
  /// A sharded bucket is padded until each edge of a shard lies a multiple of this many elements
  /// into its parameter.
  int64_t shard_alignment = 1;
};

struct PlannedBucket : BucketPlan {
  BufferKind kind;
};

/// The buckets that a wrapper would make, in the order in which they fill. It allocates nothing.
std::vector<PlannedBucket> plan_buckets(ParameterSet& parameters, const BufferLayout& layout,
                                        const DdpOptions& options, int dense_ranks,
                                        int expert_ranks);

/// Gives a model's trainable parameters their `main_grad`, and sums those over the ranks. It does
/// not average: a loss is divided by its global count before it gets here.
class DistributedDataParallel {
 public:
  /// The parameters must outlive the wrapper, and start equal on all ranks.
  DistributedDataParallel(ParameterSet& parameters, std::shared_ptr<const BufferLayout> layout,
                          DdpOptions options = {}, DataGroups groups = {},
                          std::vector<SharedElements> shared = {});
  DistributedDataParallel(const DistributedDataParallel&) = delete;
  DistributedDataParallel& operator=(const DistributedDataParallel&) = delete;

  /// Adds the gradient of `loss`. In the last microbatch, full buckets start their reductions.
  /// On a pipeline stage `loss` is the output, and `grad` its gradient.
  void backward(const Tensor& loss, bool last_microbatch, const Tensor& grad = {});

  /// `watch` is called as the last microbatch's backward pass begins, and after each of its
  /// gradients. It may be null.
  void watch_last_backward(std::function<void()> watch) { watch_ = std::move(watch); }

  /// Reduces the remaining buckets, and orders later work after them all. Ranks may have run any
  /// number of microbatches before, even none, so they must start no other collective in between.
  void finish_grad_sync();

  /// Drops the gradients. An optimizer step ends with this.
  void zero_grads();

  /// The memory manager sets this if it streams weights or gradients by layer. It is null
  /// otherwise.
  void stream_through(detail::BucketStreamer* streamer) { streamer_ = streamer; }
  detail::BucketStreamer* streamer() const { return streamer_; }

  /// Whether there are gradients that no step has used yet.
  bool accumulating() const { return accumulating_; }

  /// The runs of a reduced bucket that this rank counts, so that all count each element once.
  std::vector<Range> counted_part(const Bucket& bucket) const;

  /// How many of the buckets have started their reduction.
  size_t reductions_started() const { return reductions_started_; }

  /// In the order of their collectives, which is the order in which they fill.
  const std::vector<std::unique_ptr<Bucket>>& buckets() const { return buckets_; }

  ParameterSet& parameters() const { return parameters_; }
  const BufferLayout& layout() const { return *layout_; }
  const DdpOptions& options() const { return options_; }
  const DataGroups& groups() const { return groups_; }

 private:
  void on_gradient_ready(Bucket& bucket);
  void start_next_reduction();
  void start_reduction(Bucket& bucket) const;
  std::vector<SharedElements> shared_in(const Bucket& bucket) const;
  void require_grad_buffers(std::string_view operation) const;

  ParameterSet& parameters_;
  std::shared_ptr<const BufferLayout> layout_;
  DdpOptions options_;
  DataGroups groups_;
  std::multimap<const Parameter*, SharedElements> shared_;
  std::vector<std::unique_ptr<Bucket>> buckets_;
  detail::BucketStreamer* streamer_ = nullptr;
  std::function<void()> watch_;
  size_t reductions_started_ = 0;
  bool accumulating_ = false;
  bool in_last_microbatch_ = false;
};

}  // namespace ebb
