#pragma once

#include "core/files.h"
#include "memory/backends.h"
#include "model/language_model.h"

namespace ebb::testing {

/// A two-layer Llama with tied embeddings, biases, and sizes that need padding.
ModelConfig tiny_config();

/// Random tokens that depend only on `seed`.
Tokens tiny_sequence(int64_t length, uint64_t seed);

/// Every weight, end to end, in fp32 on the host.
Tensor all_weights(const ParameterSet& parameters);

/// The log-probability of each token but the first.
Tensor sequence_logprobs(const LanguageModel& model, const Tokens& tokens, double temperature = 1);

struct TrainingSetup {
  std::string backend = "v3";
  at::Device device = at::kCPU;
  at::ScalarType dtype = at::kBFloat16;
  bool distributed = true;
  bool fp32_grads = true;
  DataGroups groups;
  OptimizerOptions optimizer{.weight_decay = 0.1};
  ModelConfig config = tiny_config();

  struct Streaming {
    int64_t piece_elements;
    size_t kept_main_weights, kept_optimizer_states;
  };
  std::optional<Streaming> streaming;
  LayerStreaming layers;  ///< It needs `streaming`.
  fs::path disk;          ///< If it is set, every store is in this folder.
};

/// A model with a frozen weight, a derived table and parameters tagged as experts, and all that
/// trains it.
struct TinyTraining {
  static constexpr double kBucketMb = 0.02;
  static constexpr int64_t kSequences = 5;

  explicit TinyTraining(const TrainingSetup& setup);

  /// Adds the gradient of this rank's part of a batch that depends only on `batch`.
  void backward(uint64_t batch);

  StepResult step(uint64_t batch, double rate = 1e-2);

  /// This rank's weights, main weights and moments, end to end.
  Tensor all_state() const;

  /// The same in fp32 and without padding, from wherever the state is.
  Tensor held_state() const;

  CopyEngine engine;
  std::optional<StateWindow> window;
  LanguageModel model;
  std::unique_ptr<DistributedDataParallel> ddp;
  std::unique_ptr<MixedPrecisionOptimizer> optimizer;
  std::unique_ptr<BaseTrainerMemoryManager> manager;
};

}  // namespace ebb::testing
