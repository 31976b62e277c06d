#pragma once

#include "model/files/low_rank_update.h"
#include "model/model.h"

namespace ebb::detail {

/// What an adapter changes in one model, by the names of the whole model's tensors.
struct AdapterChanges {
  TensorMap values;  ///< These stand in for the base's tensors, or fill the model's own adapters.
  std::map<std::string, LowRankUpdate> updates;  ///< These are added to matrices.
  int64_t fresh_layers = 0;                      ///< The model adapts these, and the files do not.
  int64_t unused_tensors = 0;                    ///< These are on parts that Ebb does not run.
};

/// An adapter's tensors under the names that Ebb gives them, with each expert's apart. Each lora_A
/// and lora_B is a matrix of the adapter's rank, and has its partner.
TensorMap read_adapter_tensors(const ModelConfig& config, const fs::path& folder);

/// A model with `config().lora` continues the adapter, and any other has it merged in. A tensor
/// that does not fit is an InputError on every rank.
AdapterChanges match_adapter(const Model& model, const fs::path& folder);

}  // namespace ebb::detail
