#include "memory/base_trainer_memory_manager.h"

#include "core/error.h"
#include "memory/layer_window.h"

namespace ebb {
namespace {

void require_agreement(const TrainerMemoryInputs& inputs) {
  const auto require_same = [](const char* name, bool given, bool of_model) {
    require(given == of_model, "memory manager: ", name, " is ", given ? "on" : "off",
            ", but the DDP model has it ", of_model ? "on" : "off");
  };
  const DdpOptions& options = inputs.model.options();
  require(&inputs.optimizer.model() == &inputs.model,
          "memory manager: the optimizer is another model's");
  require_same("use_distributed_optimizer", inputs.use_distributed_optimizer,
               options.use_distributed_optimizer);
  require_same("accumulate_allreduce_grads_in_fp32", inputs.accumulate_allreduce_grads_in_fp32,
               options.accumulate_allreduce_grads_in_fp32);
  const at::TensorOptions weights = inputs.model.parameters().options();
  require(inputs.params_dtype == weights.dtype(), "memory manager: params_dtype is ",
          precision_name(inputs.params_dtype), ", but the model is ",
          precision_name(weights.dtype().toScalarType()));
  require(inputs.engine.device() == weights.device(), "memory manager: the copy engine is for ",
          inputs.engine.device(), ", but the model is on ", weights.device());
}

}  // namespace

BaseTrainerMemoryManager::BaseTrainerMemoryManager(const TrainerMemoryInputs& inputs)
    : inputs_(inputs),
      main_weights_(inputs.engine),
      optimizer_states_(inputs.engine),
      grads_(inputs.engine) {
  require_agreement(inputs);
  for (const MixedPrecisionOptimizer::BucketState& state : inputs.optimizer.state()) {
    if (state.main_weights.defined()) main_weights_.adopt({state.main_weights});
    optimizer_states_.adopt({state.moments});
    grads_.adopt({grad_views_.emplace_back(state.bucket->grads())});
  }
}

void BaseTrainerMemoryManager::offload_grad_buffers() {
  require(!model().options().kept_grad_buckets,
          "offload_grad_buffers: gradients that are streamed by layer cannot be offloaded whole");
  if (resident(State::kGradBuffers)) keeps_grads_ = true;
  offload(State::kGradBuffers);
}

BaseTrainerMemoryManager::~BaseTrainerMemoryManager() {
  if (window_ == nullptr) return;
  inputs_.optimizer.stream_through(nullptr);
  model().stream_through(nullptr);
  for (const Region* region : streamed_regions_) window_->forget(region);
  for (const BucketizedFlatTensors* kind : {&main_weights_, &optimizer_states_}) {
    for (const FlatTensors& bucket : kind->buckets()) window_->forget(bucket);
  }
}

void BaseTrainerMemoryManager::stream_optimizer_state(StateWindow& window, size_t kept_main_weights,
                                                      size_t kept_optimizer_states) {
  window_ = &window;
  inputs_.optimizer.stream_through(window_);
  const auto stream = [&](State state, BucketizedFlatTensors& kind, size_t kept) {
    for (size_t i = 0; i < kind.buckets().size(); ++i) {
      FlatTensors& bucket = kind.buckets()[i];
      window.serve(bucket);
      i < kept ? engine().compute().wait(bucket.onload()) : bucket.allocate_store();
    }
    if (resident(state) && kept < kind.buckets().size()) offload(state);
  };
  stream(State::kMainWeights, main_weights_, kept_main_weights_ = kept_main_weights);
  stream(State::kOptimizerStates, optimizer_states_,
         kept_optimizer_states_ = kept_optimizer_states);
}

void BaseTrainerMemoryManager::stream_layers(UnitSequence layers, const LayerStreaming& streaming) {
  require(
      window_ != nullptr && model().options().kept_grad_buckets == streaming.kept_grad_buckets,
      "stream_layers: expected a streamed optimizer, and a DDP model that keeps as many buckets");
  adopt_layer_window(std::make_shared<detail::LayerWindow>(std::move(layers), streaming, engine()),
                     streaming.weights);
  model().stream_through(layer_window());
  std::vector<FlatTensors*> streamed;
  if (streaming.weights) streamed = detail::holders_of(regions(State::kWeights));
  for (const auto& bucket : model().buckets()) {
    if (bucket->streams_grads()) streamed.push_back(FlatTensors::of(bucket->grad_region().get()));
  }
  for (FlatTensors* holder : streamed) {
    holder->allocate_store();
    window_->serve(*holder);
    streamed_regions_.push_back(&holder->buffer());
  }
}

void BaseTrainerMemoryManager::store_on_disk(State state, size_t buckets) {
  std::deque<FlatTensors>& all = (state == State::kMainWeights       ? main_weights_
                                  : state == State::kOptimizerStates ? optimizer_states_
                                                                     : grads_)
                                     .buckets();
  for (size_t i = all.size() - std::min(buckets, all.size()); i < all.size(); ++i) {
    all[i].store_on_disk();
  }
}

std::set<const Region*> BaseTrainerMemoryManager::regions(State state) const {
  if (state == State::kLayerWindow) return layer_window_regions();
  if (state == State::kWeights) return weight_regions(model().parameters());
  std::set<const Region*> found;
  for (const MixedPrecisionOptimizer::BucketState& held : inputs_.optimizer.state()) {
    if (state == State::kGradBuffers) found.insert(held.bucket->grad_region().get());
    if (state == State::kMainWeights) found.insert(Region::of(held.main_weights));
    if (state == State::kOptimizerStates) found.insert(Region::of(held.moments));
  }
  found.erase(nullptr);
  return found;
}

StoreOptions BaseTrainerMemoryManager::weight_store(const Group& group) const {
  return {.shard_group = inputs_.use_distributed_optimizer ? group : Group()};
}

void BaseTrainerMemoryManager::move_out(State state) {
  if (state == State::kWeights) move_weights_out();
  if (state == State::kMainWeights) main_weights_.offload(kept_main_weights_);
  if (state == State::kOptimizerStates) optimizer_states_.offload(kept_optimizer_states_);
  if (state == State::kGradBuffers && keeps_grads_) {
    for (const auto& bucket : model().buckets()) bucket->drain();
    for (const Tensor& view : grad_views_) mark_written(view);
    grads_.offload();
  } else if (state == State::kGradBuffers) {
    require(!model().accumulating(),
            "free_grad_buffers: gradients are being accumulated; step or call zero_grads first");
    // A backend knows nothing of streamed buckets, but the buckets themselves do.
    if (!model().options().kept_grad_buckets) return release_grad_buffers();
    for (const auto& bucket : model().buckets()) bucket->release_grads(engine());
  }
}

void BaseTrainerMemoryManager::move_in(State state) {
  if (state == State::kWeights) engine().compute().wait(move_weights_in());
  if (state == State::kMainWeights) engine().compute().wait(main_weights_.onload());
  if (state == State::kOptimizerStates) engine().compute().wait(optimizer_states_.onload());
  if (state != State::kGradBuffers) return;
  if (model().options().kept_grad_buckets) {
    for (const auto& bucket : model().buckets()) bucket->rebuild_grads();
    return;
  }
  std::exchange(keeps_grads_, false) ? engine().compute().wait(grads_.onload())
                                     : rebuild_grad_buffers();
}

}  // namespace ebb
