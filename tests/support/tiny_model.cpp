#include "tests/support/tiny_model.h"

#include "core/disk_tier.h"
#include "memory/layer_window.h"
#include "model/files/weights.h"
#include "optim/optimizers.h"

namespace ebb::testing {

ModelConfig tiny_config() {
  return {.vocab_size = 101,
          .hidden_size = 40,
          .mlp_size = 72,
          .layers = 2,
          .heads = 4,
          .kv_heads = 2,
          .head_size = 16,
          .max_positions = 512,
          .windows = {0, 0},
          .rotary = RotaryConfig{},
          .qkv_bias = true,
          .tied_embeddings = true,
          .init_deviation = 0.1};
}

Tokens tiny_sequence(int64_t length, uint64_t seed) {
  Tokens tokens(length);
  for (int64_t i = 0; i < length; ++i) {
    tokens[i] = static_cast<TokenId>(RandomKey{seed}.at(0).at(i).below(tiny_config().vocab_size));
  }
  return tokens;
}

Tensor all_weights(const ParameterSet& parameters) {
  std::vector<Tensor> weights;
  for (const Parameter& parameter : parameters) {
    weights.push_back(parameter.weight.flatten().to(at::kCPU, at::kFloat));
  }
  return at::cat(weights);
}

Tensor sequence_logprobs(const LanguageModel& model, const Tokens& tokens, double temperature) {
  const PackedBatch batch = pack({tokens}, model.device());
  return model
      .logprobs(model.hidden_states(batch).slice(0, 0, -1), batch.tokens.slice(0, 1),
                {model.config().vocab_size, temperature})
      .logprob;
}

TinyTraining::TinyTraining(const TrainingSetup& setup)
    : engine(setup.device), model(setup.config, at::device(setup.device).dtype(setup.dtype)) {
  for (Parameter& parameter : model.parameters()) {
    parameter.traits.expert = parameter.name.find(".mlp.") != std::string::npos;
    if (parameter.name == "layers.0.attention.out.weight" ||
        parameter.name == "layers.1.mlp.down.weight") {
      parameter.traits.trainable = false;
    }
  }
  if (setup.layers.weights) model.parameters().start_offloaded();
  ddp = std::make_unique<DistributedDataParallel>(
      model.parameters(), find_memory_backend(setup.backend).layout,
      DdpOptions{setup.distributed, setup.fp32_grads, kBucketMb, setup.layers.kept_grad_buckets},
      setup.groups);
  OptimizerOptions options = setup.optimizer;
  options.starts_offloaded = setup.streaming.has_value();
  optimizer = create_optimizer(*ddp, options);
  manager = create_trainer_memory_manager(
      setup.backend,
      {*ddp, *optimizer, setup.distributed, setup.fp32_grads, setup.dtype, kBucketMb, engine});
  if (!setup.disk.empty()) {
    engine.open_disk({.folder = setup.disk, .staging_bytes = 16384});
    manager->store_weights_on_disk();
    for (const State state : {State::kGradBuffers, State::kMainWeights, State::kOptimizerStates}) {
      manager->store_on_disk(state, ddp->buckets().size());
    }
  }
  if (const auto streaming = setup.streaming) {
    manager->stream_optimizer_state(window.emplace(engine, streaming->piece_elements),
                                    streaming->kept_main_weights, streaming->kept_optimizer_states);
  }
  if (setup.layers.any()) {
    manager->stream_layers(detail::layers_of(model), setup.layers);
    manager->onload(State::kLayerWindow);
  }
  randomize_weights(model, {1});
  optimizer->reload_main_weights();
}

void TinyTraining::backward(uint64_t batch) {
  const Range own = ddp->groups().dense.shard(kSequences);
  for (int64_t i = own.begin; i < own.end; ++i) {
    using Pass = detail::LayerWindow::Pass;
    // Every other pass comes unannounced.
    if (detail::LayerWindow* layers = manager->layer_window(); layers != nullptr && i % 2 == 0) {
      layers->expect({Pass::kForward, Pass::kBackward}, model.config().tied_embeddings);
    }
    const Tensor logprobs =
        sequence_logprobs(model, tiny_sequence(3 + 4 * i, batch * kSequences + i));
    ddp->backward(logprobs.sum() * (-0.02 * optimizer->loss_scale()), i + 1 == own.end);
  }
}

StepResult TinyTraining::step(uint64_t batch, double rate) {
  backward(batch);
  return optimizer->step(rate);
}

Tensor TinyTraining::all_state() const {
  std::vector<Tensor> parts = {all_weights(model.parameters())};
  for (const MixedPrecisionOptimizer::BucketState& state : optimizer->state()) {
    if (state.main_weights.defined()) parts.push_back(state.main_weights.cpu());
    parts.push_back(state.moments.cpu());
  }
  return at::cat(parts);
}

Tensor TinyTraining::held_state() const {
  std::vector<Tensor> parts;
  const auto add = [&](const Tensor& state) {
    if (!state.defined()) return;
    const Tensor values = detail::in_memory(held_elements(state.view(-1)).values);
    parts.push_back(values.to(at::kCPU, at::kFloat, /*non_blocking=*/false, /*copy=*/true));
  };
  if (detail::LayerWindow* layers = manager->layer_window()) layers->settle();
  for (const Parameter& parameter : model.parameters()) add(parameter.weight);
  for (const MixedPrecisionOptimizer::SlotState& slot : optimizer->own_slots()) {
    std::ranges::for_each(std::array{slot.main_weights, slot.exp_avg, slot.exp_avg_sq}, add);
  }
  return at::cat(parts);
}

}  // namespace ebb::testing
