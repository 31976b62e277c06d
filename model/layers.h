#pragma once

#include "core/parameter.h"
#include "kernels/norm.h"
#include "model/config.h"

namespace ebb {

/// A layer's input, which its backward pass needs.
struct Operand {
  Operand(Tensor value,
          std::function<Tensor()> recompute = nullptr)  // NOLINT(google-explicit-constructor)
      : value(std::move(value)), recompute(std::move(recompute)) {}

  Tensor value;
  std::function<Tensor()> recompute;  ///< If set, the layer keeps this in place of the value.
};

class Linear {
 public:
  Linear(ParameterSet& parameters, const std::string& name, int64_t in, int64_t out, bool bias);

  Tensor operator()(const Operand& input) const;

  /// The same product in fp32, for narrow heads, whose outputs 16 bits would make coarse.
  Tensor in_fp32(const Tensor& input) const;

 private:
  Parameter* weight_;
  Parameter* bias_;
};

class Embedding {
 public:
  Embedding(ParameterSet& parameters, const std::string& name, int64_t count, int64_t width);

  Tensor operator()(const Tensor& ids) const;

  Parameter& table() const { return *table_; }

 private:
  Parameter* table_;
};

/// The config's kind of norm.
class Norm {
 public:
  Norm(ParameterSet& parameters, const std::string& name, int64_t width, const ModelConfig& config);

  /// Normalises input + residual.
  Normed operator()(const Tensor& input, const Residual& residual = {}) const;

  /// The output of such a call, with the means to compute it again.
  Operand recomputable(const Normed& output) const;

 private:
  NormRule rule_;
  Parameter* weight_;
  Parameter* bias_;
};

class Mlp {
 public:
  Mlp(ParameterSet& parameters, const std::string& name, const ModelConfig& config);

  /// If the input can be recomputed, so is the activation.
  Tensor operator()(const Operand& input) const;

 private:
  Activation activation_;
  Linear up_;  // With SwiGLU, the gate and the up projection in one.
  Linear down_;
};

}  // namespace ebb
