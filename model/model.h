#pragma once

#include <memory>

#include "model/backbone.h"
#include "model/cost.h"
#include "model/flops.h"

namespace ebb {

namespace detail {
struct Wave;
}

/// A backbone and its parameters, or under a grid that splits them this rank's part. A new model
/// has no storage and no values: see files/weights.h.
class Model {
 public:
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// [tokens, hidden_size]. Throws if the weights are offloaded.
  Tensor hidden_states(const Tensor& tokens, const Tensor& positions, Attention& attention) const;
  Tensor hidden_states(const PackedBatch& batch, const PassOptions& options = {}) const;

  /// Passes several microbatches through a decoder layer by layer.
  void run_wave(const detail::Wave& wave) const;

  /// A buffer for the previous pipeline stage's output for this batch. It is undefined on the first
  /// stage.
  Tensor room_to_carry(const PackedBatch& batch) const;

  /// Upper bounds on what a pass takes from LibTorch's allocator, with and without gradients.
  int64_t training_bytes(const MicrobatchShape& shape, Recompute recompute) const;
  int64_t inference_bytes(const MicrobatchShape& shape) const;

  /// What each microbatch of a wave adds to those, and what the input of one block takes.
  int64_t wave_member_bytes(const MicrobatchShape& shape) const;
  int64_t block_input_bytes(const MicrobatchShape& shape) const;

  /// What decode steps of `shape.tokens` rows and their CUDA graphs keep allocated. `truncates`
  /// says whether the sampler applies top-k or top-p.
  int64_t decode_bytes(const MicrobatchShape& shape, bool truncates) const;

  /// The FLOPs of the matmuls and of attention in a forward pass, on all ranks together.
  double forward_flops(const PassShape& pass) const;

  /// The same architecture on one rank, without storage.
  virtual std::unique_ptr<Model> whole() const = 0;

  void fill_derived_tables() { backbone_->fill_derived_tables(); }

  /// With its adapters off, a LoRA model is the one that it started from.
  void use_adapters(bool on) { part_.adapters_on = on; }

  const ModelConfig& config() const { return part_.config; }
  const RankGrid& grid() const { return part_.grid; }
  const ModelPart& part() const { return part_; }
  ParameterSet& parameters() { return part_.parameters; }
  const ParameterSet& parameters() const { return part_.parameters; }
  at::Device device() const { return parameters().options().device(); }
  at::ScalarType dtype() const { return parameters().options().dtype().toScalarType(); }

 protected:
  Model(ModelConfig config, at::TensorOptions options, RankGrid grid, bool language_head);

  const Backbone& backbone() const { return *backbone_; }
  ModelPart& open_part() { return part_; }

 private:
  ModelPart part_;
  std::unique_ptr<Backbone> backbone_;
  bool language_head_;
  mutable std::optional<LayerCost>
      whole_cost_;  // Of all the blocks on one rank, once it is needed.
};

}  // namespace ebb
