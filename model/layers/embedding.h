#pragma once

#include "model/model_part.h"

namespace ebb {

/// A table whose rows the tensor ranks divide, as SplitSoftmax divides logits.
class Embedding {
 public:
  /// `stages` are those that hold it, if several do.
  Embedding(ModelPart& part, const std::string& name, int64_t count, const Group& stages = {});

  /// A table whose rows have `width` columns, and not the hidden size.
  Embedding(ModelPart& part, const std::string& name, int64_t count, int64_t width,
            const Group& stages);

  /// This rank's term of the result: zeros for the ids that others hold.
  Tensor operator()(const Tensor& ids) const;

  Parameter& table() const { return *table_; }

 private:
  Range rows_;
  bool whole_;
  Parameter* table_;
};

}  // namespace ebb
