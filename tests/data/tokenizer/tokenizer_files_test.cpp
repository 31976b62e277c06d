#include <map>

#include "data/tokenizer/tokenizer.h"
#include "tests/support/files.h"

namespace ebb {
namespace {

using ::testing::ElementsAre;
using testing::TempDir;

using Files = std::map<std::string, std::string>;

Tokenizer load(const Files& files) {
  const TempDir folder;
  for (const auto& [name, text] : files) folder.write(name, text);
  return Tokenizer::load(folder.path());
}

constexpr std::string_view kVocab = R"({"a": 0, "b": 1, "c": 2, "ab": 3, "bc": 4, "abc": 5,
    "▁": 6, "<unk>": 7, "<0xC3>": 8, "<0xA9>": 9, "Ġ": 10})";

/// A tokenizer.json. Of two equal keys the later counts, so the arguments add or replace members.
std::string bpe(std::string_view top = R"("decoder": null)",
                std::string_view model = R"("dropout": null)") {
  return concat(R"({"model": {"type": "BPE", "merges": ["b c", "a b"], "vocab": )", kVocab, ", ",
                model, "}, ", top, "}");
}

std::string bpe_with(std::string_view model) { return bpe(R"("decoder": null)", model); }

Tokens encode(const std::string& definition, std::string_view text) {
  return load({{"tokenizer.json", definition}}).encode(text, true);
}

TEST(TokenizerFiles, MergesAreStringsOrPairsAndApplyByRank) {
  EXPECT_THAT(encode(bpe(), "abc"), ElementsAre(0, 4));
  EXPECT_THAT(encode(bpe_with(R"("merges": [["a", "b"], ["b", "c"]])"), "abc"), ElementsAre(3, 2));
  EXPECT_THAT(encode(bpe_with(R"("ignore_merges": true)"), "abc"), ElementsAre(5));
}

TEST(TokenizerFiles, CharactersWithoutATokenFallBackToBytesThenToUnknown) {
  EXPECT_THAT(encode(bpe_with(R"("unk_token": "<unk>")"), "éxa"), ElementsAre(7, 7, 0));
  EXPECT_THAT(
      encode(bpe_with(R"("unk_token": "<unk>", "fuse_unk": true, "byte_fallback": true)"), "éèxa"),
      ElementsAre(8, 9, 7, 0));
}

TEST(TokenizerFiles, LlamaStagesRoundTrip) {
  const std::string stages = R"(
      "pre_tokenizer": {"type": "Metaspace", "replacement": "▁", "prepend_scheme": "first"},
      "decoder": {"type": "Sequence", "decoders": [
          {"type": "Replace", "pattern": {"String": "▁"}, "content": " "},
          {"type": "ByteFallback"}, {"type": "Fuse"},
          {"type": "Strip", "content": " ", "start": 1, "stop": 0}]})";
  const Tokenizer from_file = load({{"tokenizer.json", bpe(stages, R"("byte_fallback": true)")}});
  const Tokenizer from_class =
      load({{"tokenizer.json", bpe()},
            {"tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizerFast"})"}});
  for (const Tokenizer& tokenizer : {from_file, from_class}) {
    const Tokens ids = {6, 3, 6, 8, 9};
    EXPECT_EQ(tokenizer.encode("ab é", false), ids);
    EXPECT_EQ(tokenizer.decode(ids, false), "ab é");
    EXPECT_EQ(tokenizer.decode(Tokens{8, 9, 8, 0}, false), "\uFFFD\uFFFD\uFFFDa");
  }
}

TEST(TokenizerFiles, ByteLevelFilesThatNameLlamasClassKeepTheirSpaces) {
  const Tokenizer tokenizer =
      load({{"tokenizer.json", bpe(R"("decoder": {"type": "ByteLevel"},
                "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false})")},
            {"tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizerFast"})"}});
  EXPECT_THAT(tokenizer.encode("a b", false), ElementsAre(0, 10, 1));
}

TEST(TokenizerFiles, PostProcessorsFrameTheText) {
  const std::string roberta = R"("post_processor": {"type": "Sequence", "processors": [
      {"type": "ByteLevel"}, {"type": "RobertaProcessing", "cls": ["b", 1], "sep": ["c", 2]}]})";
  EXPECT_THAT(encode(bpe(roberta), "a"), ElementsAre(1, 0, 2));
  const std::string suffix = R"("post_processor": {"type": "TemplateProcessing",
      "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "end"}}],
      "special_tokens": {"end": {"ids": [6, 7]}}})";
  EXPECT_THAT(encode(bpe(suffix), "a"), ElementsAre(0, 6, 7));
}

TEST(TokenizerFiles, AddedTokensFollowTheirFlags) {
  const std::string definition = bpe(R"("normalizer": {"type": "Lowercase"}, "added_tokens": [
      {"id": 11, "content": "<l>", "lstrip": true}, {"id": 12, "content": "<r>", "rstrip": true},
      {"id": 13, "content": "cc", "single_word": true}, {"id": 14, "content": "<l>b"},
      {"id": 15, "content": "X", "normalized": false}])",
                                     R"("unk_token": "<unk>")");
  EXPECT_THAT(encode(definition, "a \n<L> "), ElementsAre(0, 11, 7));
  EXPECT_THAT(encode(definition, " <r>  a"), ElementsAre(7, 12, 0));
  EXPECT_THAT(encode(definition, "acc cc"), ElementsAre(0, 2, 2, 7, 13));
  EXPECT_THAT(encode(definition, "<l>bXx"), ElementsAre(14, 15, 7));
}

TEST(TokenizerFiles, TheEndTokenComesFromTheConfigOrElseTheClass) {
  Files files = {{"tokenizer.json", bpe()}};
  EXPECT_EQ(load(files).eos_id(), std::nullopt);
  files["config.json"] = R"({"model_type": "gpt2"})";
  EXPECT_EQ(load(files).decode(Tokens{load(files).eos_id().value()}, false), "<|endoftext|>");
  files["tokenizer_config.json"] = R"({"eos_token": {"content": "<end>"},
      "added_tokens_decoder": {"11": {"content": "<pad>"}, "12": {"content": "<end>"}}})";
  EXPECT_EQ(load(files).eos_id(), 12);
  EXPECT_EQ(load(files).decode(Tokens{11, 12}, true), "<pad>");
}

TEST(TokenizerFiles, VocabAndMergesServeWithoutTokenizerJson) {
  Files files = {{"vocab.json", std::string(kVocab)},
                 {"merges.txt", "#version: 0.2\r\na b\r\n"},
                 {"tokenizer_config.json", R"({"add_bos_token": true, "bos_token": "c"})"}};
  EXPECT_THAT(load(files).encode("ab a", true), ElementsAre(2, 3, 10, 0));
  files["merges.txt"] += "abc\n";
  EXPECT_REFUSED(load(files), InputError, "merges.txt:3: expected a merge");
}

TEST(TokenizerFiles, BadDefinitionsAreRefusedByPlace) {
  const auto split_on = [](std::string_view regex) {
    return bpe(concat(R"("pre_tokenizer": {"type": "Split", "behavior": "Isolated", )",
                      R"("pattern": {"Regex": ")", regex, R"("}})"));
  };
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{", "bad JSON"},
      {"[]", "expected an object, found array"},
      {bpe(R"("model": 3)"), "model: expected an object, found number"},
      {bpe_with(R"("type": "WordLevel")"), R"(model.type: "WordLevel" is not supported)"},
      {bpe_with(R"("type": "Unigram", "vocab": [["a"]])"),
       "model.vocab[0]: expected a token and its score"},
      {bpe_with(R"("type": "Unigram", "vocab": [["a", 0]])"),
       "model.unk_id: a Unigram model needs"},
      {bpe(R"("normalizer": {"type": "Precompiled", "precompiled_charsmap": "CAAAAAAA"})"),
       "normalizer.precompiled_charsmap: the trie is cut short"},
      {bpe_with(R"("dropout": 0.1)"), "model.dropout: not supported"},
      {bpe_with(R"("end_of_word_suffix": "</w>")"), "model.end_of_word_suffix: not supported"},
      {bpe_with(R"("fuse_unk": "yes")"), "model.fuse_unk: expected true or false, found string"},
      {bpe_with(R"("unk_token": "?")"), "model.unk_token: the vocabulary lacks"},
      {bpe_with(R"("vocab": {"a": -1})"), "model.vocab.a: expected a whole number"},
      {bpe_with(R"("vocab": {"a": 2000000000})"), "model.vocab.a: expected a whole number"},
      {bpe_with(R"("vocab": {"a": 0, "b": 0})"), "model.vocab.b: id 0 already stands for"},
      {bpe_with(R"("merges": ["a b", 7])"), "model.merges[1]: expected a merge"},
      {bpe_with(R"("merges": [["a", "b", "c"]])"), "model.merges[0]: expected a merge"},
      {bpe_with(R"("merges": ["a b c"])"), "model.merges[0]: expected a merge"},
      {bpe_with(R"("merges": ["c a"])"), R"(model.merges[0]: the merge needs "ca")"},
      {bpe(R"("added_tokens": [{"id": 11}])"), "added_tokens[0].content: expected a string"},
      {bpe(R"("normalizer": {"type": "Sequence", "normalizers": [{"type": "Nmt"}]})"),
       R"(normalizer.normalizers[0].type: "Nmt" is not supported)"},
      {bpe(R"("pre_tokenizer": {"type": "Whitespace"})"), R"(pre_tokenizer.type: "Whitespace")"},
      {bpe(R"("decoder": {"type": "CTC"})"), R"(decoder.type: "CTC" is not supported)"},
      {bpe(R"("post_processor": {"type": "Other"})"), R"(post_processor.type: "Other")"},
      {bpe(R"("post_processor": {"type": "BertProcessing", "cls": ["a", 0], "sep": ["z", 99]})"),
       "post_processor: no token has id 99"},
      {split_on("("), "pre_tokenizer.pattern: bad regular expression"},
      {split_on(R"(\\w+)"), R"(pre_tokenizer.pattern: \w is not supported)"}};
  for (const auto& bad : cases) {
    EXPECT_REFUSED(encode(bad.first, ""), InputError, "tokenizer.json: " + bad.second);
  }
}

TEST(TokenizerFiles, BadConfigsAreRefusedByPlace) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"tokenizer_class": "T5Tokenizer"})", R"(tokenizer_class: "T5Tokenizer" is not)"},
      {R"({"auto_map": {"AutoTokenizer": ["a.B", null]}})", "auto_map: a tokenizer that brings"},
      {R"({"split_special_tokens": true})", "split_special_tokens: not supported"},
      {R"({"eos_token": 2})", "eos_token: expected an object, found number"},
      {R"({"added_tokens_decoder": {"x": {}}})", "added_tokens_decoder.x: expected a token id"}};
  for (const auto& bad : cases) {
    const Files files = {{"tokenizer.json", bpe()}, {"tokenizer_config.json", bad.first}};
    EXPECT_REFUSED(load(files), InputError, "tokenizer_config.json: " + bad.second);
  }
}

TEST(TokenizerFiles, StepsCannotMultiplyAText) {
  const auto stage = [](const std::string& name, const std::string& list, const std::string& step,
                        int count) {
    const auto sequence = [&](const std::string& items) {
      return concat(R"({"type": "Sequence", ")", list, "\": [", items, "]}");
    };
    const std::string steps = join(std::vector(count, sequence(step)));
    return load({{"tokenizer.json", bpe(concat('"', name, "\": ", sequence(steps)))}});
  };
  const std::string doubling =
      R"({"type": "Replace", "pattern": {"String": "a"}, "content": "aa"})";
  const std::string grows = "more than 64 times as long";
  EXPECT_EQ(stage("normalizer", "normalizers", doubling, 3).encode("a", false), Tokens(8, 0));
  EXPECT_REFUSED(stage("normalizer", "normalizers", doubling, 60).encode("a", false), InputError,
                 grows);
  EXPECT_REFUSED(stage("decoder", "decoders", doubling, 60).decode(Tokens{0}, false), InputError,
                 grows);
  EXPECT_REFUSED(
      stage("pre_tokenizer", "pretokenizers", R"({"type": "ByteLevel"})", 60).encode("é", false),
      InputError, grows);
  EXPECT_REFUSED(stage("normalizer", "normalizers", doubling, 65), InputError, "limit is 64 steps");
}

TEST(TokenizerFiles, AddedTokensHaveALimit) {
  const std::string config = R"({"eos_token": ")" + std::string(9 << 20, 'x') + "\"}";
  EXPECT_REFUSED(load({{"tokenizer.json", bpe()}, {"tokenizer_config.json", config}}), InputError,
                 "added tokens are over the limit");
}

TEST(TokenizerFiles, EndlessNestingIsRefused) {
  std::string opening;
  std::string closing;
  for (int i = 0; i < 20'000; ++i) {
    opening += R"({"type": "Sequence", "decoders": [)";
    closing += "]}";
  }
  EXPECT_REFUSED(encode(bpe(R"("decoder": )" + opening + closing), ""), InputError, "too deeply");
}

TEST(TokenizerFiles, FoldersWithoutAUsableTokenizerAreRefused) {
  EXPECT_REFUSED(Tokenizer::load(TempDir().path() / "absent"), InputError, "no such folder");
  EXPECT_REFUSED(load({}), InputError, "no tokenizer");
  EXPECT_REFUSED(load({{"tokenizer.model", "x"}}), InputError, "SentencePiece");
  EXPECT_REFUSED(load({{"vocab.txt", "a\n\xFF\n"}}), InputError, "vocab.txt:2: not UTF-8");
  EXPECT_REFUSED(load({{"vocab.txt", "a\n"}}), InputError, R"(lacks "[UNK]")");
}

}  // namespace
}  // namespace ebb
