#pragma once

#include <torch/csrc/distributed/c10d/ProcessGroupGloo.hpp>

#include "tests/support/stream_checker.h"

namespace ebb::detail {

/// Gloo, shown to this thread's stream checker with NCCL's ordering. A collective runs on the
/// group's own stream, after the work queued on the current one. Waiting for it orders only the
/// current stream, not the host. It covers the collectives that Ebb calls on regions.
class CheckedGloo : public c10d::ProcessGroupGloo {
 public:
  using ProcessGroupGloo::ProcessGroupGloo;
  using WorkPtr = c10::intrusive_ptr<c10d::Work>;

  WorkPtr allreduce(std::vector<Tensor>& tensors, const c10d::AllreduceOptions& options) override {
    return queue("all_reduce", tensors[0], tensors[0],
                 ProcessGroupGloo::allreduce(tensors, options));
  }

  WorkPtr broadcast(std::vector<Tensor>& tensors, const c10d::BroadcastOptions& options) override {
    return queue("broadcast", options.rootRank == getRank() ? Tensor() : tensors[0], tensors[0],
                 ProcessGroupGloo::broadcast(tensors, options));
  }

  WorkPtr _allgather_base(Tensor& output, Tensor& input,
                          const c10d::AllgatherOptions& options) override {
    return queue("all_gather", output, input,
                 ProcessGroupGloo::_allgather_base(output, input, options));
  }

  WorkPtr _reduce_scatter_base(Tensor& output, Tensor& input,
                               const c10d::ReduceScatterOptions& options) override {
    return queue("reduce_scatter", output, input,
                 ProcessGroupGloo::_reduce_scatter_base(output, input, options));
  }

 private:
  class CheckedWork : public c10d::Work {
   public:
    CheckedWork(WorkPtr work, StreamChecker::Clock end)
        : work_(std::move(work)), end_(std::move(end)) {}

    bool wait(std::chrono::milliseconds timeout) override {
      StreamChecker& checker = *StreamChecker::active();
      checker.wait(checker.current_stream(), end_);
      return work_->wait(timeout);
    }

   private:
    WorkPtr work_;
    StreamChecker::Clock end_;
  };

  WorkPtr queue(const std::string& name, const Tensor& output, const Tensor& input, WorkPtr work) {
    StreamChecker& checker = *StreamChecker::active();
    checker.wait(stream_, checker.record(checker.current_stream()));
    checker.access(name, stream_, input, /*writes=*/false);
    checker.access(name, stream_, output, /*writes=*/true);
    return c10::make_intrusive<CheckedWork>(std::move(work), checker.record(stream_));
  }

  c10::StreamId stream_ = StreamChecker::active()->new_stream();
};

}  // namespace ebb::detail
