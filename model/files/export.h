#pragma once

#include <functional>
#include <optional>

#include "core/files.h"
#include "model/model.h"

/// Models as Hugging Face folders. All the ranks of the model's grid call these, and rank 0 writes.
namespace ebb {

struct SaveOptions {
  /// The most bytes of tensors in one file, by default 5 GB. A larger tensor gets a file of its
  /// own.
  std::optional<int64_t> shard_bytes;
  /// If it is set, it fills each whole tensor, and the model needs no storage.
  std::function<void(const std::string& name, const Tensor& whole)> read_tensor;
  /// For an adapter whose base is on the hub: the commit of the base that `peft` is to load.
  std::optional<std::string> base_revision;
  /// Where the tensors of `carried_prefixes` are copied from, if that is not the folder `source`.
  std::optional<fs::path> carried_from;
  /// It fills each whole tensor that the model holds in FP8 with the values that it had before.
  std::function<void(const std::string& name, const Tensor& whole)> read_unquantized;
};

/// Writes the weights, with any adapters merged in, and the config files of the folder `source`
/// that the model was read from. Weights that fit one shard go into `model.safetensors`, and others
/// into numbered shards with an index. One tensor is held at a time.
void save_model(const Model& model, const fs::path& source, const fs::path& target,
                const SaveOptions& options = {});

/// Writes what LoRA trains, as `peft` does. `base` names the model that it goes on.
void save_adapter(const Model& model, const std::string& base, const fs::path& target,
                  const SaveOptions& options = {});

}  // namespace ebb
