#pragma once

#include "core/files.h"
#include "model/config.h"
#include "model/config_fields.h"

/// Published configs sometimes misdescribe a model's head. The weights then decide.
namespace ebb::detail {

/// The fields of the folder's config.json, for settings that ModelConfig does not hold.
ConfigFields read_config_fields(const fs::path& folder);

/// Corrects `config` by the folder's weights. A classifier whose config.json states no number of
/// labels gets one for each row of its head. A model that is marked as tied, but stores a language
/// head that differs from its embeddings, is untied with a warning, as in `transformers`.
void fit_config_to_weights(ModelConfig& config, const fs::path& folder);

/// Rewrites the config.json that was copied to `folder`, if it misdescribes the head with which Ebb
/// saves a model of this `config`.
void correct_saved_config(const ModelConfig& config, const fs::path& folder);

}  // namespace ebb::detail
