#pragma once

#include "kernels/norm.h"
#include "model/layers/operand.h"
#include "model/model_part.h"

namespace ebb {

/// The config's kind of norm.
class Norm {
 public:
  Norm(ModelPart& part, const std::string& name);

  /// Normalises input + residual. Unless `quantized` is null, it gets the output in FP8.
  Normed operator()(const Tensor& input, const Residual& residual = {},
                    detail::Fp8Rows* quantized = nullptr) const;

  /// The output of such a call, with the means to compute it again.
  Operand recomputable(const Normed& output) const;

 private:
  Tensor bias() const { return bias_ != nullptr ? bias_->read() : Tensor(); }
  Normed normalize(const Tensor& input, const Residual& residual,
                   detail::Fp8Rows* quantized = nullptr) const;

  NormRule rule_;
  Parameter* weight_;
  Parameter* bias_;
};

namespace detail {

/// RMSNorm over the last dimension, whatever its size. A null `weight` stands for ones.
Tensor rms_norm(const Tensor& input, Parameter* weight, double eps);

}  // namespace detail
}  // namespace ebb
