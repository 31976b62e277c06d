#pragma once

#include "model/layers/operand.h"
#include "parallel/group.h"

namespace ebb {

/// How tokens pass into and out of the layers whose weights the tensor ranks divide. Between those,
/// each rank has an equal share of the tokens (sequence parallelism), or in decoding all of them.
class TokenSplit {
 public:
  TokenSplit() = default;
  TokenSplit(Group group, int64_t tokens, bool scattered)
      : group_(std::move(group)), tokens_(tokens), scattered_(scattered) {}

  /// All the tokens. A backward pass keeps this rank's only, and gathers them again.
  Operand gather(const Operand& own) const;

  /// This rank's tokens of the sum of every rank's `partial`. It is differentiable only if
  /// `scattered`.
  Tensor reduce(const Tensor& partial) const;

 private:
  Tensor all_rows(const Tensor& own) const;
  Tensor own_sum(const Tensor& partial) const;

  Group group_;
  int64_t tokens_ = 0;
  bool scattered_ = false;
};

}  // namespace ebb
