#pragma once

#include <memory>

#include "data/tokenizer/added_vocabulary.h"
#include "data/tokenizer/decoder.h"
#include "data/tokenizer/normalizer.h"
#include "data/tokenizer/post_processor.h"
#include "data/tokenizer/pre_tokenizer.h"
#include "data/tokenizer/tokenizer_files.h"
#include "data/tokenizer/vocabulary.h"

namespace ebb::tokenization {

/// What a text passes through on its way to ids and back.
struct Stages {
  std::shared_ptr<const Vocabulary> vocabulary;
  AddedVocabulary added;

  Normalizer normalizer = identity_normalizer();
  PreTokenizer pre_tokenizer;
  WordEncoder word_encoder;
  Frame frame;

  Decoder decoder;
  bool clean_up_spaces = false;
  bool disregards_declared_splits = false;  ///< tokenizer.json would cut text into other words.
};

/// The stages that `transformers.AutoTokenizer` would build from these files.
Stages read_stages(const TokenizerFiles& files);

}  // namespace ebb::tokenization
