#pragma once

#include "model/layers/block_pass.h"
#include "model/layers/expert_linear.h"
#include "model/layers/mlp.h"

namespace ebb {

/// A mixture of experts. Each token goes to the ranks that hold its experts, and none is dropped.
/// The tensor ranks divide each expert as they do an MLP.
class MixtureOfExperts {
 public:
  MixtureOfExperts(ModelPart& part, const std::string& name, int64_t layer);

  /// This tensor rank's term of the output. All the expert ranks must call it together.
  Tensor operator()(const Operand& input, bool selective, const RouterWatch& watch) const;

  /// The same within a decoder's pass, which may record or replay the routing. The router may read
  /// another input than the experts do.
  Tensor forward(const Operand& input, const Operand& router_input, const BlockPass& pass) const;

  /// Whether a pass reads nothing on the host, so that a graph can capture it.
  static bool stays_on_device(const ModelPart& part);

 private:
  /// `attention` may be null.
  Tensor mix(const Operand& input, const Operand& router_input, bool selective,
             const RouterWatch& watch, Attention* attention) const;
  /// `rows` are sorted by expert, and `runs` has each expert's number of them.
  Tensor through_all_experts(const Operand& rows, const RowRuns& runs) const;
  Tensor through_own_experts(const Operand& rows, const RowRuns& runs) const;

  ExpertsConfig config_;
  Activation activation_;
  bool is_batch_invariant_;
  int64_t layer_;
  Group group_;
  Linear router_;
  Parameter* choice_bias_;  // Only a sigmoid router has one.
  Parameter* scales_;
  detail::ExpertLinear up_;
  detail::ExpertLinear down_;
  std::optional<Mlp> shared_;
  std::optional<Linear> shared_gate_;
};

}  // namespace ebb
