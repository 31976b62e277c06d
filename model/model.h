#pragma once

#include <memory>

#include "data/packing.h"
#include "model/backbone.h"

namespace ebb {

/// A backbone and its parameters. A new model has no storage and no values: see files/weights.h.
class Model {
 public:
  virtual ~Model() = default;
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;

  /// [tokens, hidden_size]. Throws if the weights are offloaded.
  Tensor hidden_states(const Tensor& tokens, const Tensor& positions, Attention& attention) const;
  Tensor hidden_states(const PackedBatch& batch, Recompute recompute = Recompute::kNone) const;

  void fill_derived_tables() { backbone_->fill_derived_tables(); }

  const ModelConfig& config() const { return config_; }
  ParameterSet& parameters() { return parameters_; }
  const ParameterSet& parameters() const { return parameters_; }
  at::Device device() const { return parameters_.options().device(); }
  at::ScalarType dtype() const { return parameters_.options().dtype().toScalarType(); }

 protected:
  Model(ModelConfig config, at::TensorOptions options);

  const Backbone& backbone() const { return *backbone_; }

 private:
  ModelConfig config_;
  ParameterSet parameters_;
  std::unique_ptr<Backbone> backbone_;
};

}  // namespace ebb
