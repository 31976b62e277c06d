#pragma once

#include "data/tokenizer/stages.h"

/// A tokenizer's class in `transformers` replaces the pipeline that tokenizer.json declares.
namespace ebb::detail {

/// A key of tokenizer_config.json. With the value "declared", Ebb follows tokenizer.json even for
/// the types of model whose class `transformers` does not let the files choose.
inline const std::string kPipelineKey = "ebb_tokenizer_pipeline";

/// Returns the files with a tokenizer_config.json that names the generic class, which follows
/// tokenizer.json. A model that is saved with these files keeps that pipeline.
tokenization::TokenizerFiles with_declared_pipeline(tokenization::TokenizerFiles files);

/// Whether `stages` cut a sample text into other words than tokenizer.json's pipeline does.
bool disregards_declared_splits(const tokenization::Source& source,
                                const tokenization::Stages& stages);

}  // namespace ebb::detail
