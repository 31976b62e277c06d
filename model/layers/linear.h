#pragma once

#include "model/layers/low_rank.h"
#include "model/layers/matmul_weight.h"
#include "model/layers/operand.h"

namespace ebb {

class Linear {
 public:
  /// Column-parallel: this rank computes its shards of the outputs, from all of the input.
  Linear(ModelPart& part, const std::string& name, int64_t in, const std::vector<RowShard>& outputs,
         bool bias)
      : Linear(part, name, Columns{in}, outputs, bias) {}

  /// Row-parallel: from its shard of the inputs, this rank computes one term of the output's sum.
  static Linear row_parallel(ModelPart& part, const std::string& name, int64_t in, int64_t out,
                             bool bias);

  [[deprecated("use row_parallel")]] static Linear over_divided_inputs(ModelPart& part,
                                                                       const std::string& name,
                                                                       int64_t in, int64_t out,
                                                                       bool bias) {
    return row_parallel(part, name, in, out, bias);
  }

  /// Replicated: every tensor rank computes all of it. Such layers, like routers and heads, are
  /// small and sensitive, so they never use FP8.
  static Linear copied(ModelPart& part, const std::string& name, int64_t in, int64_t out,
                       bool bias) {
    return {part, name, Columns{in}, {part.copied(name, out)}, bias, /*may_use_fp8=*/false};
  }

  Tensor operator()(const Operand& input) const;

  /// The same matmul in fp32, for narrow heads, whose outputs 16 bits would make coarse.
  Tensor in_fp32(const Tensor& input) const { return (*this)(input.to(at::kFloat)); }

  /// The matmul in the input's dtype, with a result that is not rounded to it.
  Tensor with_fp32_output(const Operand& input) const;

  /// down(swiglu(up(input))), with SwiGLU fused into the matmuls on both sides of it. If
  /// `selective`, the backward pass computes its result again.
  static Tensor swiglu_between(const Linear& up, const Linear& down, const Operand& input,
                               bool selective);

 private:
  /// One call of the layer, before its result is computed.
  struct Call {
    detail::Product product;
    std::vector<Parameter*> parameters;
    /// It adds to the parameters' gradients, and returns the gradient of the input, uncomputed.
    std::function<detail::Product(const Tensor& grad)> backward;
  };

  Call call(const Operand& input) const;

  Linear(ModelPart& part, const std::string& name, Columns inputs,
         const std::vector<RowShard>& outputs, bool bias, bool may_use_fp8 = true);

  detail::MatmulWeight weight_;
  Parameter* bias_;
  bool adds_bias_;  // Of the ranks of a row-parallel layer, only the first adds the bias.
  std::optional<LowRank> adapters_;
};

}  // namespace ebb
