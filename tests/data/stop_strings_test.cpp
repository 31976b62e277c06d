#include "data/stop_strings.h"

#include <gtest/gtest.h>

#include "tests/support/files.h"

namespace ebb {
namespace {

/// The text up to the token at which the response stops. The tokenizer has a token for each byte.
std::string until_stop(const std::string& text, const std::vector<std::string>& stops) {
  const Tokenizer tokenizer = Tokenizer::load(testing::source_dir() / "configs/tiny/llama");
  detail::StopStrings stops_here(stops, tokenizer);
  Tokens response;
  for (const TokenId token : tokenizer.encode(text, false)) {
    response.push_back(token);
    if (stops_here(response)) return tokenizer.decode(response, false);
  }
  return "no stop";
}

TEST(StopStrings, EndAResponseAtTheFirstThatIsComplete) {
  EXPECT_EQ(until_stop("a </ans> b </answer> c", {"</answer>"}), "a </ans> b </answer>");
  EXPECT_EQ(until_stop("one\ntwo\n\nthree.", {".", "\n\n"}), "one\ntwo\n\n");
  EXPECT_EQ(until_stop("Q:a Q: b", {"Q: "}), "Q:a Q: ");
  EXPECT_EQ(until_stop("</answer", {"</answer>"}), "no stop");
}

TEST(StopStrings, SpanTokensThatHoldPartsOfCharacters) {
  EXPECT_EQ(until_stop("答えは四です。次", {"す。"}), "答えは四です。");
}

TEST(StopStrings, MaySpellSpecialTokens) {
  EXPECT_EQ(until_stop("a<|endoftext|>b", {"<|endoftext|>"}), "a<|endoftext|>");
}

}  // namespace
}  // namespace ebb
