#pragma once

#include <optional>

#include "core/copy_engine.h"
#include "optim/mixed_precision_optimizer.h"

namespace ebb::detail {

/// Brings offloaded moments to the device before a step that defers its write-back, and so first
/// only reads them. They go into the memory that the last backward pass frees as it drops its
/// activations. Until `finish`, it stands between the optimizer and the optimizer's streamer.
class MomentPrefetch : public StateStreamer {
 public:
  /// The optimizer must have a streamer, and outlive this.
  MomentPrefetch(MixedPrecisionOptimizer& optimizer, CopyEngine& engine, CopyEngine::Lane lane);
  ~MomentPrefetch() override { finish(); }
  MomentPrefetch(const MomentPrefetch&) = delete;
  MomentPrefetch& operator=(const MomentPrefetch&) = delete;

  /// Starts to copy further moments, in the step's order, for as long as all fit into `bytes`. On a
  /// GPU the last backward pass calls this.
  void fill(int64_t bytes);

  /// The bytes that it holds in LibTorch's allocator.
  int64_t held_bytes() const { return held_bytes_; }

  /// Calls `action` when the step first asks for state, which is after it has the gradient's norm.
  void before_use(std::function<void()> action) { before_use_ = std::move(action); }

  /// Waits for the work on what was prefetched, and frees it. The step reads the rest as usual.
  void finish();

  int64_t piece_elements() const override { return streamer_.piece_elements(); }
  void begin_pass() override { streamer_.begin_pass(); }
  void visit(const std::vector<Tensor>& parts,
             const std::function<void(const std::vector<Tensor>&)>& work) override;
  void visit_parts(const std::vector<Tensor>& parts, const std::vector<bool>& written,
                   const std::function<void(const std::vector<Tensor>&)>& work) override;

 private:
  struct Copy {
    Tensor on_device;
    Event arrived;
  };

  void follow_backward();

  MixedPrecisionOptimizer& optimizer_;
  StateStreamer& streamer_;
  CopyEngine& engine_;
  CopyEngine::Lane lane_;
  std::vector<Tensor> moments_;  // In the step's order. `copies_` are those of the first.
  std::vector<Copy> copies_;
  size_t used_copies_ = 0;
  int64_t held_bytes_ = 0;
  std::optional<int64_t> allocated_before_backward_;
  Event last_use_;
  std::function<void()> before_use_;
};

}  // namespace ebb::detail
