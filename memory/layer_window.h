#pragma once

#include <map>
#include <set>

#include "memory/layer_ring.h"
#include "memory/layer_streaming.h"
#include "model/wrap_policy.h"
#include "optim/bucket_streamer.h"

namespace ebb::detail {

/// The FlatTensors of each region. A region that has none is an InputError about the backend.
std::vector<FlatTensors*> holders_of(const std::set<const Region*>& regions);

/// The room that one layer takes in each ring of a window.
struct LayerSizes {
  std::vector<int64_t> weights, grads;

  /// `grad_bytes` gives the bytes of a parameter's gradient if that is streamed, and otherwise 0.
  static LayerSizes of(const UnitSequence& layers, bool streams_weights,
                       const std::function<int64_t(const Parameter&)>& grad_bytes);
};

/// Streams one model's weights, gradients or both through the device. While it is open, reading a
/// parameter brings that parameter's layer in. It works on the FlatTensors that the model's memory
/// manager has made, and so under any backend.
class LayerWindow : public BucketStreamer {
 public:
  /// The weights that have no FlatTensors, and the stores that they are read from.
  using Sources = std::map<const Parameter*, Tensor>;

  /// A pass over all layers. The head's layer is the first if the embeddings are tied.
  enum class Pass { kForward, kBackward };

  /// The window starts closed. Gradients are streamed if their buffers are released now.
  LayerWindow(UnitSequence layers, const LayerStreaming& streaming, CopyEngine& engine,
              const Sources& sources = {});
  ~LayerWindow() override { set_hooks(false); }
  LayerWindow(const LayerWindow&) = delete;
  LayerWindow& operator=(const LayerWindow&) = delete;

  void open();
  void close();
  std::set<const Region*> regions() const { return {&weights_.region(), &grads_.region()}; }

  /// Announces the coming passes, so that their layers are prefetched.
  void expect(const std::vector<Pass>& passes, bool tied_embeddings);

  void settle() override;
  void complete_grads() override { grads_.zero_unused(); }
  void forget_grads() override;
  void with_grads(const Bucket& bucket, const std::function<void()>& reduce) override;
  void with_weights(const Bucket& bucket, const std::function<void()>& gather) override;

 private:
  LayerRing make_ring(LayerRing::Kind kind, const LayerStreaming& streaming,
                      const Sources& sources) const;
  void set_hooks(bool on);

  UnitSequence layers_;
  bool streams_weights_;
  CopyEngine& engine_;
  std::set<const Parameter*> streamed_grads_;
  LayerRing weights_;
  LayerRing grads_;
};

}  // namespace ebb::detail
