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

namespace detail {

struct LoadOptions {
  /// The ranks that hold the same dense weights, and the same experts. Each reads its share of the
  /// files and broadcasts it, so they must all call `load_weights` together.
  Group replicas;
  Group expert_replicas;
  /// The folder of a `peft` adapter, or empty. It fills the model's own adapters if the model has
  /// `config().lora`, and is otherwise merged into the weights.
  fs::path adapter;
};

/// Checks a base and an adapter together, so the base may lack a head that the adapter holds.
void check_adapted_weights(const Model& model, const fs::path& folder, const fs::path& adapter);

/// The same with options. Weights that are placeholders are left out.
void load_weights(Model& model, const fs::path& folder, RandomKey key, const LoadOptions& options);

/// For each parameter whose values are all in the folder's files, a store that reads them from
/// there: see core/backing_store.h. The model must outlive the stores. An `adapter` is merged in
/// at each read.
std::map<const Parameter*, Tensor> stores_in_files(const Model& model, const fs::path& folder,
                                                   const fs::path& adapter = {});

/// Fills any whole tensor of an unsplit model, by its name, as a job starts with it: from the
/// folder's files, or at random from `key` if there is no folder. The model needs no storage.
std::function<void(const std::string& name, const Tensor& whole)> initial_tensors(
    const Model& model, const std::optional<fs::path>& folder, RandomKey key);

}  // namespace detail

/// Fills it with weights that depend only on `key` and each tensor's name.
void randomize_weights(Model& model, RandomKey key);

}  // namespace ebb
