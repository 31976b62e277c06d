#include "data/prompts.h"

#include "data/batching.h"
#include "data/text_encoder.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

/// The tiny tokenizer has one token for each byte.
std::vector<std::string> prompts_of(const std::string& lines,
                                    Overlong overlong = Overlong::kRefuse) {
  const fs::path model = source_dir() / "configs/tiny/llama";
  TextEncoder encoder(Tokenizer::load(model), model);
  const TempDir folder;
  std::vector<std::string> texts;
  for (const Tokens& ids :
       read_prompts(folder.write("p.jsonl", lines), {"prompt", 22, overlong}, encoder)) {
    texts.push_back(encoder.tokenizer().decode(ids, true));
  }
  return texts;
}

TEST(Prompts, SkipsBlankLinesAndTakesMessages) {
  EXPECT_THAT(prompts_of("\xEF\xBB\xBF{\"prompt\": \"a\"}\r\n\r\n \n{\"prompt\": [{\"role\": "
                         "\"user\", \"content\": \"b\"}]}"),
              ElementsAre("a", "user: b\nassistant:"));
}

TEST(Prompts, AnErrorNamesTheLine) {
  const std::string good = "{\"prompt\": \"a\"}\n\n";
  EXPECT_REFUSED(prompts_of(good + "{\"prompt\": "), InputError, "p.jsonl:3: bad JSON");
  EXPECT_REFUSED(prompts_of(good + R"({"question": "a"})"), InputError,
                 "p.jsonl:3: there is no field 'prompt'; set data.prompt_key to one of: question");
  EXPECT_REFUSED(prompts_of(good + R"({"prompt": 3})"), InputError,
                 "p.jsonl:3: 'prompt': expected text");
  EXPECT_REFUSED(prompts_of(good + R"({"prompt": ""})"), InputError,
                 "p.jsonl:3: the prompt is empty");
  EXPECT_REFUSED(prompts_of("\n"), InputError, "has no prompts");
}

TEST(Prompts, AreMeasuredWithTheirTemplateAndRefusedDroppedOrCut) {
  const std::string lines =
      "{\"prompt\": \"a\"}\n"
      R"({"prompt": [{"role": "user", "content": "0123456789"}]})";
  EXPECT_REFUSED(prompts_of(lines), InputError,
                 "p.jsonl:2: the prompt has 28 tokens; 1 of 2 prompts are over the limit of 22");
  EXPECT_THAT(prompts_of(lines, Overlong::kDrop), ElementsAre("a"));
  EXPECT_THAT(prompts_of(lines, Overlong::kCut), ElementsAre("a", "0123456789\nassistant:"));
}

TEST(PromptStream, EachPassHasEveryPromptOnceInANewOrder) {
  const std::vector<Tokens> prompts = random_prompts(20, 3, 1000, {0});
  PromptStream stream(prompts, RandomKey{1});
  std::array<std::vector<Tokens>, 2> passes;
  for (int64_t position = 0; position < 40; ++position) {
    passes.at(position / 20).push_back(stream.at(position));
  }
  EXPECT_THAT(passes, ::testing::Each(::testing::UnorderedElementsAreArray(prompts)));
  EXPECT_NE(passes[0], passes[1]);
  EXPECT_EQ(stream.at(3), passes[0][3]);
}

TEST(Batching, CutsEvenlyAndDealsByTokens) {
  const std::vector<int64_t> lengths = {4, 4, 4, 4, 30, 1};
  EXPECT_THAT(cut_by_tokens({0, 1, 2, 3}, lengths, 12), ElementsAre(Indices{0, 1}, Indices{2, 3}));
  EXPECT_THAT(cut_by_tokens({3, 4, 5}, lengths, 12),
              ElementsAre(Indices{3}, Indices{4}, Indices{5}));
  EXPECT_THAT(balance_by_tokens(all_indices(6), lengths, 2),
              ElementsAre(Indices{4}, Indices{0, 1, 2, 3, 5}));
}

}  // namespace
}  // namespace ebb::testing
