#include "data/tokenizer/stages.h"

#include <utility>

#include "data/tokenizer/bpe.h"
#include "data/tokenizer/declared_pipeline.h"
#include "data/tokenizer/pattern.h"
#include "data/tokenizer/source.h"
#include "data/tokenizer/unigram.h"
#include "data/tokenizer/word_piece.h"

namespace ebb::tokenization {
namespace {

using enum TokenizerClass;

enum class ModelType { kBpe, kWordPiece, kUnigram };

ModelType read_model_type(const Source& source) {
  const ModelType of_class =
      source.tokenizer_class == kBert ? ModelType::kWordPiece : ModelType::kBpe;
  if (!source.has_definition()) return of_class;
  const Setting model = source.definition["model"];
  // Early files name no type.
  const std::string name =
      model["type"].string_or(model.has("max_input_chars_per_word") ? "WordPiece"
                              : model.has("merges")                 ? "BPE"
                              : model.has("unk_id")                 ? "Unigram"
                                                                    : "");
  if (name != "BPE" && name != "WordPiece" && name != "Unigram") {
    model["type"].refuse_as_unsupported("BPE, WordPiece and Unigram");
  }
  const ModelType type = name == "BPE"         ? ModelType::kBpe
                         : name == "WordPiece" ? ModelType::kWordPiece
                                               : ModelType::kUnigram;
  if (source.tokenizer_class != kGeneric && type != of_class) {
    model.refuse("a ", name, " model does not fit the tokenizer's class");
  }
  return type;
}

Vocabulary read_vocabulary(const Source& source) {
  const TokenizerFiles& files = source.files;
  if (source.has_definition()) {
    const Setting tokens = source.definition["model"]["vocab"];
    return read_model_type(source) == ModelType::kUnigram ? Vocabulary::from_scored_list(tokens)
                                                          : Vocabulary::read(tokens);
  }
  if (source.tokenizer_class == kBert) {
    if (files.has("vocab.txt")) return Vocabulary::from_lines(files.lines("vocab.txt"));
  } else if (source.tokenizer_class != kGeneric && source.tokenizer_class != kLlama &&
             source.tokenizer_class != kGemma) {
    if (files.has("vocab.json") && files.has("merges.txt")) {
      return Vocabulary::read(files.json("vocab.json"));
    }
  }
  require_input(!files.has("tokenizer.model"), files.path("tokenizer.model"),
                ": SentencePiece files are not supported; save the tokenizer with transformers to "
                "get a tokenizer.json");
  throw InputError(files.folder().string(),
                   ": no tokenizer; expected tokenizer.json, or vocab.txt for BERT's class, or "
                   "vocab.json and merges.txt for that of GPT-2, Qwen2 or RoBERTa");
}

Bpe read_bpe(const Source& source, const Stages& stages, const BpeOptions& options) {
  Bpe bpe(stages.vocabulary, options);
  if (source.has_definition()) {
    bpe.read_merges(source.definition["model"]["merges"]);
  } else {
    bpe.read_merges(source.files.lines("merges.txt"), source.files.path("merges.txt"));
  }
  return bpe;
}

TokenId read_unknown_id(const Setting& token, const Vocabulary& vocabulary) {
  const std::optional<TokenId> id = vocabulary.find(token.string());
  if (!id) token.refuse("the vocabulary lacks \"", token.string(), '"');
  return *id;
}

BpeOptions read_bpe_options(const Setting& model, const Vocabulary& vocabulary) {
  if (!model["dropout"].is_null() && model["dropout"].number() != 0) {
    model["dropout"].refuse("not supported");
  }
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].string_or("").empty()) model[affix].refuse("not supported for BPE");
  }
  BpeOptions options{.fuse_unknown = model["fuse_unk"].flag_or(false),
                     .byte_fallback = model["byte_fallback"].flag_or(false),
                     .ignore_merges = model["ignore_merges"].flag_or(false)};
  if (!model["unk_token"].is_null()) {
    options.unknown_id = read_unknown_id(model["unk_token"], vocabulary);
  }
  return options;
}

WordPieceOptions read_word_piece_options(const Setting& model, const Vocabulary& vocabulary) {
  return {.unknown_id = read_unknown_id(model["unk_token"], vocabulary),
          .continuation_prefix = model["continuing_subword_prefix"].string(),
          .max_word_characters = static_cast<size_t>(model["max_input_chars_per_word"].count())};
}

TokenId required_role(const Source& source, const Stages& stages, const std::string& role) {
  const std::optional<TokenId> id = stages.added.id_of_role(role);
  if (!id) source.config[role].refuse("the tokenizer's class needs this token");
  return *id;
}

void use_generic_stages(const Source& source, Stages& stages) {
  const Setting model = source.definition["model"];
  stages.normalizer = read_normalizer(source.definition["normalizer"]);
  stages.pre_tokenizer = read_pre_tokenizer(source.definition["pre_tokenizer"]);
  stages.decoder = read_decoder(source.definition["decoder"]);
  const ModelType type = read_model_type(source);
  if (type == ModelType::kUnigram) {
    stages.word_encoder = detail::Unigram(stages.vocabulary, model);
  } else if (type == ModelType::kWordPiece) {
    stages.word_encoder =
        WordPiece(stages.vocabulary, read_word_piece_options(model, *stages.vocabulary));
  } else {
    stages.word_encoder = read_bpe(source, stages, read_bpe_options(model, *stages.vocabulary));
  }
}

void use_byte_level_stages(const Source& source, Stages& stages) {
  const bool add_prefix_space = source.config["add_prefix_space"].flag_or(false);
  if (source.tokenizer_class == kQwen2 || source.tokenizer_class == kQwen35) {
    stages.normalizer = unicode_normalizer(NormalForm::kNfc);
    stages.pre_tokenizer = source.tokenizer_class == kQwen2
                               ? qwen_pre_tokenizer(add_prefix_space)
                               : qwen35_pre_tokenizer(add_prefix_space);
  } else {
    stages.pre_tokenizer = gpt2_pre_tokenizer(add_prefix_space);
  }
  stages.word_encoder = read_bpe(source, stages, {});
  stages.decoder = byte_level_decoder();
}

void use_llama_stages(const Source& source, Stages& stages) {
  using enum Metaspace::Prepend;
  const bool add_prefix_space = source.config["add_prefix_space"].flag_or(true);
  const Metaspace::Prepend where = source.config["legacy"].flag_or(false) ? kAlways : kFirst;
  stages.pre_tokenizer =
      metaspace_pre_tokenizer({.prepend = add_prefix_space ? where : kNever, .split = false});
  stages.word_encoder = read_bpe(source, stages, {.byte_fallback = true});
  stages.decoder = llama_decoder(/*strip_first_space=*/add_prefix_space);
}

/// Gemma puts no space in front of a text, and encodes it as one word.
void use_gemma_stages(const Source& source, Stages& stages) {
  stages.normalizer = [space = literal_pattern(" ")](std::string_view text) {
    return replace_all(text, space, "▁");
  };
  stages.pre_tokenizer = [](Word word, std::vector<Word>& words) {
    words.push_back(std::move(word));
  };
  stages.word_encoder = read_bpe(source, stages,
                                 {.unknown_id = required_role(source, stages, "unk_token"),
                                  .fuse_unknown = true,
                                  .byte_fallback = true});
  stages.decoder = llama_decoder(/*strip_first_space=*/false);
}

void use_bert_stages(const Source& source, Stages& stages) {
  const Setting& config = source.config;
  const bool lowercase = config["do_lower_case"].flag_or(true);
  stages.normalizer =
      bert_normalizer({.handle_chinese_chars = config["tokenize_chinese_chars"].flag_or(true),
                       .strip_accents = config["strip_accents"].flag_or(lowercase),
                       .lowercase = lowercase});
  stages.pre_tokenizer = bert_pre_tokenizer();
  const TokenId unknown_id = required_role(source, stages, "unk_token");
  require_input(stages.vocabulary->token(unknown_id) != nullptr,
                source.files.path(source.has_definition() ? "tokenizer.json" : "vocab.txt"),
                ": the vocabulary lacks \"", stages.added.tokens.at(unknown_id).content, '"');
  stages.word_encoder = WordPiece(stages.vocabulary, {.unknown_id = unknown_id});
  stages.decoder = word_piece_decoder("##", /*cleanup=*/true);
}

Frame read_frame(const Source& source, const Stages& stages) {
  if (source.tokenizer_class == kBert || source.tokenizer_class == kRoberta) {
    return {.before = {required_role(source, stages, "cls_token")},
            .after = {required_role(source, stages, "sep_token")}};
  }
  // Beside a tokenizer.json, transformers disregards add_bos_token and add_eos_token.
  if (!source.has_definition()) {
    const auto if_asked = [&](const std::string& role) {
      const std::optional<TokenId> id = stages.added.id_of_role(role);
      return source.config["add_" + role].flag_or(false) && id ? Tokens{*id} : Tokens{};
    };
    return {.before = if_asked("bos_token"), .after = if_asked("eos_token")};
  }
  const Setting post_processor = source.definition["post_processor"];
  Frame frame = read_post_processor(post_processor);
  for (const Tokens& side : {frame.before, frame.after}) {
    for (const TokenId id : side) {
      if (stages.vocabulary->token(id) == nullptr && !stages.added.tokens.contains(id)) {
        post_processor.refuse("no token has id ", id);
      }
    }
  }
  return frame;
}

}  // namespace

Stages read_stages(const TokenizerFiles& files) {
  const Source source(files);
  for (const char* key :
       {"split_special_tokens", "fix_mistral_regex",
        "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output"}) {
    if (source.config[key].flag_or(false)) source.config[key].refuse("not supported");
  }
  Stages stages;
  stages.clean_up_spaces = read_model_type(source) != ModelType::kBpe &&
                           source.config["clean_up_tokenization_spaces"].flag_or(false);
  stages.vocabulary = std::make_shared<const Vocabulary>(read_vocabulary(source));
  stages.added = read_added_vocabulary(source, *stages.vocabulary);
  stages.frame = read_frame(source, stages);
  switch (source.tokenizer_class) {
    case kGeneric:
      use_generic_stages(source, stages);
      break;
    case kGpt2:
    case kQwen2:
    case kQwen35:
    case kRoberta:
      use_byte_level_stages(source, stages);
      break;
    case kLlama:
      use_llama_stages(source, stages);
      break;
    case kGemma:
      use_gemma_stages(source, stages);
      break;
    case kBert:
      use_bert_stages(source, stages);
      break;
  }
  stages.disregards_declared_splits = detail::disregards_declared_splits(source, stages);
  return stages;
}

}  // namespace ebb::tokenization
