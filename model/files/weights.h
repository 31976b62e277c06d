#pragma once

#include "core/files.h"
#include "core/random.h"
#include "model/model.h"

namespace ebb {

/// Checks that a Hugging Face folder holds just the model's tensors, in their shapes. It reads the
/// files' headers only, and the model needs no storage.
void check_weights(const Model& model, const fs::path& folder);

/// Fills the model from a Hugging Face folder, converting dtypes. A scalar model over a language
/// model's files, which is how a critic starts, gets a small new head drawn from `key`.
void load_weights(Model& model, const fs::path& folder, RandomKey key = {});

/// Fills the model with weights that depend only on `key` and each tensor's name.
void randomize_weights(Model& model, RandomKey key);

/// Writes `model.safetensors`, and the config files of the folder `source` that it was read from.
void save_model(const Model& model, const fs::path& source, const fs::path& target);

}  // namespace ebb
