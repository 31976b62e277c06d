#include "model/files/weights.h"
#include "model/scalar_model.h"
#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {
namespace {

using Models = OnDevice;
INSTANTIATE_ON_DEVICES(Models);

// With learned positions, a shifted row would score differently.
TEST_P(Models, ASequenceScoresTheSameAloneAndBesideALongerOne) {
  ModelConfig config = tiny_config();
  config.family = Family::kGpt2;
  config.rotary.reset();
  config.activation = Activation::kGeluTanh;
  ScalarModel model(config, device);
  randomize_weights(model, {0});
  const Tokens shorter = tiny_sequence(4, 0);
  const Tokens longer = tiny_sequence(19, 1);
  EXPECT_TRUE(close(model.classify({longer, shorter})[1], model.classify({shorter})[0], 1e-5));
}

Tensor all_grads(const TinyTraining& training) {
  std::vector<Tensor> grads;
  for (const auto& bucket : training.ddp->buckets()) grads.push_back(bucket->grads());
  return at::cat(grads);
}

TEST_P(Models, ChunksOfLogitsChangeNeitherTheLossNorItsGradient) {
  const auto result_of = [&](int64_t chunk_rows, bool fused) {
    ModelConfig config = tiny_config();
    config.tied_embeddings = false;
    TinyTraining training({.device = device, .dtype = at::kFloat, .config = config});
    const PackedBatch batch = pack({tiny_sequence(11, 0)}, device);
    const Tensor hidden = training.model.hidden_states(batch);
    const auto loss_of = [](Range /*rows*/, const Logprobs& scores) {
      return scores.logprob.dot(scores.entropy);
    };
    const Tensor loss =
        fused ? training.model.loss(hidden, batch.tokens, {101, 0.7}, loss_of, chunk_rows)
              : loss_of({}, training.model.logprobs(hidden, batch.tokens, {101, 0.7}, chunk_rows));
    training.ddp->backward(loss, true);
    EXPECT_EQ(training.ddp->reductions_started(), training.ddp->buckets().size());
    return at::cat({loss.view(1), all_grads(training)});
  };
  EXPECT_TRUE(close(result_of(3, false), result_of(100, false), 1e-5));
  EXPECT_TRUE(close(result_of(3, true), result_of(100, false), 1e-5));
}

TEST_P(Models, RecomputingChangesNoBit) {
  ModelConfig gpt2 = tiny_config();
  gpt2.family = Family::kGpt2;
  gpt2.rotary.reset();
  gpt2.activation = Activation::kGeluTanh;
  gpt2.centered_norm = true;
  ModelConfig qwen3 = tiny_config();
  qwen3.query_key_norm = true;
  for (const ModelConfig& config : {qwen3, gpt2}) {
    for (const at::ScalarType dtype : {at::kFloat, at::kBFloat16}) {
      const auto grads_with = [&](Recompute recompute) {
        TinyTraining training({.device = device, .dtype = dtype, .config = config});
        const Tokens tokens = tiny_sequence(11, 0);
        training.ddp->backward(
            training.model.hidden_states(pack({tokens, tokens}, device, {kNoPrefix, 0}), recompute)
                .sin()
                .sum(),
            true);
        EXPECT_EQ(training.ddp->reductions_started(), training.ddp->buckets().size());
        return all_grads(training);
      };
      EXPECT_TRUE(same_bits(grads_with(Recompute::kSelective), grads_with(Recompute::kNone)));
      EXPECT_TRUE(same_bits(grads_with(Recompute::kFull), grads_with(Recompute::kNone)));
    }
  }
}

/// Models with the shapes that the Hopper kernels take.
std::map<std::string, ModelConfig> aligned_configs() {
  ModelConfig dense = tiny_config();
  dense.vocab_size = 1000;
  dense.hidden_size = 136;
  dense.mlp_size = 328;
  dense.head_size = 64;
  std::map<std::string, ModelConfig> all = {{"dense", dense}, {"lora", dense}, {"experts", dense}};
  all["lora"].lora = {
      8,
      16,
      {"attention.query", "attention.value", "attention.out", "mlp.gate", "mlp.up", "mlp.down"}};
  // Every token goes to every expert, since rounding could change a choice among them.
  all["experts"].experts = {.count = 8, .per_token = 8, .mlp_size = 72, .in_layer = {true, true}};
  all["experts"].head_size = 128;
  return all;
}

/// The gradients of the log-probabilities of two responses to one prompt.
Tensor grads_of_responses(const TrainingSetup& setup, int64_t length, Recompute recompute) {
  TinyTraining training(setup);
  for (const Parameter& parameter : training.model.parameters()) {
    if (!parameter.name.ends_with("lora_B.weight")) continue;
    parameter.weight.copy_(at::arange(parameter.weight.numel()).sin().view_as(parameter.weight) /
                           20);
  }
  const std::array parts = {tiny_sequence(length, 0), tiny_sequence(length, 1),
                            tiny_sequence(7, 2)};
  const PackedBatch batch = pack({parts.begin(), parts.end()}, setup.device, {kNoPrefix, 0, 0});
  const Tensor loss = training.model.loss(
      training.model.hidden_states(batch, recompute), batch.tokens.roll(1),
      {setup.config.vocab_size},
      [](Range /*rows*/, const Logprobs& scores) { return scores.logprob.sum(); });
  training.ddp->backward(loss, true);
  return all_grads(training);
}

// The tests of the command line compare the CPU's fp32 with PyTorch.
TEST_P(Models, GradientsInBf16AreCloseToThoseOfTheCpuInFp32) {
  for (const auto& [name, config] : aligned_configs()) {
    for (const int64_t length : {20, device.is_cuda() ? 250 : 3}) {
      SCOPED_TRACE(concat(name, ", ", length, " tokens"));
      const TrainingSetup setup{.device = device, .config = config};
      const Tensor grads = grads_of_responses(setup, length, Recompute::kNone);
      const Tensor truth =
          grads_of_responses({.dtype = at::kFloat, .config = config}, length, Recompute::kNone);
      EXPECT_TRUE(close(grads, truth, 0.03));
      EXPECT_TRUE(same_bits(grads_of_responses(setup, length, Recompute::kSelective), grads));
      EXPECT_TRUE(same_bits(grads_of_responses(setup, length, Recompute::kFull), grads));
    }
  }
}

}  // namespace
}  // namespace ebb::testing
