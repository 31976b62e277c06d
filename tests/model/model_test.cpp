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

TEST_P(Models, ChunkingTheLogitsChangesNeitherScoresNorGradients) {
  std::vector<Tensor> results;
  for (const int64_t chunk_rows : {3, 100}) {
    TinyTraining training({.device = device, .dtype = at::kFloat});
    const PackedBatch batch = pack({tiny_sequence(11, 0)}, device);
    const auto [logprob, entropy] = training.model.logprobs(training.model.hidden_states(batch),
                                                            batch.tokens, {101, 0.7}, chunk_rows);
    training.ddp->backward(logprob.dot(entropy), true);
    results.push_back(at::cat({logprob, entropy, training.ddp->buckets().back()->grads()}));
  }
  EXPECT_TRUE(close(results[0], results[1], 1e-5));
}

}  // namespace
}  // namespace ebb::testing
