#pragma once

#include "core/files.h"
#include "model/config.h"

namespace ebb {

/// Reads `config.json` and `generation_config.json`, with the defaults of `transformers`. An
/// architecture or setting that is not supported is an InputError that names it.
ModelConfig read_model_config(const fs::path& folder);

/// Copies those files to `target`, stating that the weights there are of `dtype` ("bfloat16").
/// With `new_scalar_head`, a language model has become a classifier with one output.
void write_model_config(const fs::path& source, const fs::path& target, const std::string& dtype,
                        bool new_scalar_head = false);

/// Makes the model in `folder` stop at these tokens, through its `generation_config.json`. Nothing
/// is written if it does so already, or if it is a classifier.
void write_stop_tokens(const fs::path& folder, const Tokens& stop_tokens);

}  // namespace ebb
