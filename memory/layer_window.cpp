#include "memory/layer_window.h"

#include "core/error.h"

namespace ebb::detail {
namespace {

std::set<const Parameter*> with_released_grads(const UnitSequence& layers) {
  std::set<const Parameter*> found;
  for (const std::vector<Parameter*>& layer : layers) {
    std::ranges::copy_if(layer, std::inserter(found, found.end()),
                         [](const Parameter* each) { return !is_resident(each->main_grad); });
  }
  return found;
}

}  // namespace

std::vector<FlatTensors*> holders_of(const std::set<const Region*>& regions) {
  std::vector<FlatTensors*> holders;
  for (const Region* region : regions) {
    require_input(holders.emplace_back(FlatTensors::of(region)) != nullptr,
                  "memory.backend: this backend does not keep the weights in FlatTensors, so they "
                  "can neither be streamed by layer nor be put on the disk");
  }
  return holders;
}

LayerSizes LayerSizes::of(const UnitSequence& layers, bool streams_weights,
                          const std::function<int64_t(const Parameter&)>& grad_bytes) {
  LayerSizes sizes{std::vector<int64_t>(layers.size()), std::vector<int64_t>(layers.size())};
  for (size_t layer = 0; layer < layers.size(); ++layer) {
    for (const Parameter* parameter : layers[layer]) {
      const int64_t of_weight = parameter->weight.numel() * parameter->weight.element_size();
      const int64_t of_grad = grad_bytes(*parameter);
      if (streams_weights) sizes.weights[layer] += LayerRing::room_for(of_weight);
      if (of_grad > 0) sizes.grads[layer] += LayerRing::room_for(of_grad);
    }
  }
  return sizes;
}

LayerWindow::LayerWindow(UnitSequence layers, const LayerStreaming& streaming, CopyEngine& engine,
                         const Sources& sources)
    : layers_(std::move(layers)),
      streams_weights_(streaming.weights),
      engine_(engine),
      streamed_grads_(with_released_grads(layers_)),
      weights_(make_ring(LayerRing::Kind::kWeights, streaming, sources)),
      grads_(make_ring(LayerRing::Kind::kGrads, streaming, sources)) {}

LayerRing LayerWindow::make_ring(LayerRing::Kind kind, const LayerStreaming& streaming,
                                 const Sources& sources) const {
  const bool of_grads = kind == LayerRing::Kind::kGrads;
  std::vector<LayerRing::Layer> members(layers_.size());
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (const Parameter* each : layers_[layer]) {
      if (of_grads && streamed_grads_.contains(each)) {
        members[layer].push_back({"the gradient of " + each->name, each->main_grad});
      } else if (!of_grads && streams_weights_) {
        members[layer].push_back(
            {each->name, each->weight, sources.contains(each) ? sources.at(each) : Tensor()});
      }
    }
  }
  const LayerSizes sizes = LayerSizes::of(layers_, streams_weights_, [&](const Parameter& each) {
    return streamed_grads_.contains(&each) ? static_cast<int64_t>(each.main_grad.nbytes()) : 0;
  });
  return {kind, std::move(members),
          LayerRing::bytes(of_grads ? sizes.grads : sizes.weights, kind, streaming.prefetches),
          engine_};
}

void LayerWindow::set_hooks(bool on) {
  for (size_t layer = 0; layer < layers_.size(); ++layer) {
    for (Parameter* parameter : layers_[layer]) {
      parameter->streams_weight = on && streams_weights_;
      parameter->streams_grad = on && streamed_grads_.contains(parameter);
      parameter->on_use = nullptr;
      if (!on) continue;
      parameter->on_use = [this, layer](bool with_grad) {
        (with_grad ? grads_ : weights_).use(layer);
      };
    }
  }
}

void LayerWindow::open() {
  weights_.map();
  grads_.map();
  set_hooks(true);
}

void LayerWindow::close() {
  set_hooks(false);
  weights_.release();
  grads_.release();
}

void LayerWindow::expect(const std::vector<Pass>& passes, bool tied_embeddings) {
  std::vector<size_t> of_weights;
  std::vector<size_t> of_grads;
  const size_t count = layers_.size();
  for (const Pass pass : passes) {
    if (pass == Pass::kForward) {
      for (size_t layer = 0; layer < count; ++layer) of_weights.push_back(layer);
      if (tied_embeddings) of_weights.push_back(0);
      continue;
    }
    if (tied_embeddings) of_grads.push_back(0);
    // The embeddings' backward pass does not read them.
    for (size_t layer = count - 1; layer > 0; --layer) {
      of_weights.push_back(layer);
      of_grads.push_back(layer);
    }
    of_grads.push_back(0);
  }
  weights_.expect(of_weights);
  grads_.expect(of_grads);
}

void LayerWindow::settle() {
  weights_.settle();
  grads_.settle();
}

void LayerWindow::forget_grads() {
  grads_.settle();
  grads_.forget();
}

void LayerWindow::with_grads(const Bucket& bucket, const std::function<void()>& reduce) {
  FlatTensors& holder = *FlatTensors::of(bucket.grad_region().get());
  engine_.compute().wait(holder.onload());
  reduce();
  holder.mark_written();
  holder.offload();
  bucket.grad_region()->finish_release();
}

void LayerWindow::with_weights(const Bucket& bucket, const std::function<void()>& gather) {
  std::set<const Region*> away;
  std::vector<FlatTensors*> holders;  // In the slots' order, which all ranks share.
  for (const Tensor& weight : bucket.weights()) {
    if (is_resident(weight) || !away.insert(Region::of(weight)).second) continue;
    holders.push_back(FlatTensors::of(Region::of(weight)));
  }
  for (FlatTensors* holder : holders) engine_.compute().wait(holder->onload());
  if (bucket.streams_grads()) engine_.map(*bucket.grad_region());
  gather();
  for (FlatTensors* holder : holders) {
    holder->mark_written();
    holder->offload();
  }
  if (bucket.streams_grads()) engine_.release(bucket.grad_region(), engine_.compute().record());
  engine_.finish_releases();
}

}  // namespace ebb::detail
