#pragma once

#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "model/model.h"

namespace ebb {

/// A tensor of a Hugging Face checkpoint, and the rows of a parameter that it stands for.
struct StoredTensor {
  std::string name;
  const Parameter* parameter = nullptr;
  Range rows;
  bool transposed = false;

  /// Those rows as the checkpoint has them.
  Tensor view() const;
};

/// Every tensor that the model's checkpoint holds, under the names that `transformers` writes.
std::vector<StoredTensor> stored_tensors(const Model& model);

/// What the backbone's names start with. Checkpoints of the bare backbone leave it out.
std::string backbone_prefix(Family family);

/// Whether `name` is a table that some checkpoints carry and no model reads.
bool is_stored_buffer(const std::string& name);

}  // namespace ebb
