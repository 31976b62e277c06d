#pragma once

#include "core/copy_engine.h"
#include "model/wave.h"

namespace ebb::detail {

/// Keeps the inputs of a wave's blocks: on the device, or in the host store with only the next few
/// on the device. The roles of a job share one, since they take turns.
class ActivationWindow : public ActivationStack {
 public:
  /// With a store of 0 bytes, everything stays on the device.
  ActivationWindow(CopyEngine& engine, int64_t store_bytes);

  /// How many inputs stay on the device, so that their copies are hidden behind compute.
  static int64_t depth(int64_t microbatches) { return std::clamp<int64_t>(microbatches + 1, 2, 6); }

  /// The room in the store for an input of so many bytes.
  static int64_t room_for(int64_t bytes) { return bytes + 2 * kAlignment; }

  void begin(int64_t count, int64_t microbatches) override;
  void push(Tensors tensors) override;
  Tensors pop() override;

 private:
  static constexpr int64_t kAlignment = 256;

  struct Entry {
    Tensors on_device;  ///< It is empty while the tensors are only in the store.
    Tensors stored;
    Event moved;
  };

  void prefetch(Entry& entry);

  CopyEngine& engine_;
  CopyEngine::Lane inbound_;
  CopyEngine::Lane outbound_;
  Tensor store_;
  std::vector<Entry> entries_;
  int64_t used_bytes_ = 0;
  int64_t offloaded_count_ = 0;
  int64_t depth_ = 0;
};

}  // namespace ebb::detail
