#pragma once

#include <array>
#include <map>

#include "memory/flat_tensors.h"
#include "optim/state_streamer.h"

namespace ebb {

/// A little device memory through which offloaded optimizer state passes. While one slot is worked
/// on, the next is filled and the last is written back. Several optimizers may share a window.
class StateWindow : public StateStreamer {
 public:
  StateWindow(CopyEngine& engine, int64_t piece_elements);

  static int64_t bytes(int64_t piece_elements) { return kSlots * slot_bytes(piece_elements); }

  /// From now on, parts of this buffer are streamed from its store whenever it is offloaded.
  void serve(FlatTensors& state) { served_[&state.buffer()] = &state; }
  void forget(const FlatTensors& state) { forget(&state.buffer()); }
  void forget(const Region* buffer) { served_.erase(buffer); }

  const Stream& inbound() const { return inbound_.stream; }
  const Stream& outbound() const { return outbound_.stream; }

  int64_t piece_elements() const override { return piece_elements_; }
  void begin_pass() override;
  void visit(const std::vector<Tensor>& parts,
             const std::function<void(const std::vector<Tensor>&)>& work) override;
  void visit_parts(const std::vector<Tensor>& parts, const std::vector<bool>& written,
                   const std::function<void(const std::vector<Tensor>&)>& work) override;

 private:
  static constexpr int64_t kSlots = 3;
  static constexpr int64_t kParts = 3;  // Main weights and two moments.
  // The first parts of a piece are aligned for the copy engines, and later ones to their dtypes.
  static constexpr int64_t kAlignedParts = 7;

  static int64_t slot_bytes(int64_t piece_elements) {
    return round_up(kParts * piece_elements * dtype_bytes(at::kFloat), FlatTensors::kAlignment) +
           (kAlignedParts + 1) * FlatTensors::kAlignment;
  }

  CopyEngine& engine_;
  // Lanes of their own, so that weights on their way in do not queue behind a whole step.
  CopyEngine::Lane inbound_;
  CopyEngine::Lane outbound_;
  int64_t piece_elements_;
  Tensor slots_;
  std::array<Event, kSlots> freed_;
  int64_t next_slot_ = 0;
  std::map<const Region*, FlatTensors*> served_;
};

}  // namespace ebb
