#pragma once

#include "core/files.h"
#include "core/random.h"
#include "model/model.h"

namespace ebb {

/// Checks that a Hugging Face folder holds just the model's tensors, in their shapes. It reads the
/// files' headers only, and the model needs no storage.
void check_weights(const Model& model, const fs::path& folder);

/// Fills this rank's part of the model from a Hugging Face folder, reading those bytes only and
/// converting dtypes. What the files cannot hold is initialised at random from `key`: adapters, and
/// the small new head of a scalar model over a language model's files, which is how a critic
/// starts.
void load_weights(Model& model, const fs::path& folder, RandomKey key = {});

/// Fills it with weights that depend only on `key` and each tensor's name.
void randomize_weights(Model& model, RandomKey key);

}  // namespace ebb
