#include "core/log.h"

#include <unistd.h>

#include "core/child_stderr.h"
#include "core/secrets.h"
#include "rewards/replies.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using ::testing::EndsWith;
using ::testing::StartsWith;

std::string logged(const std::string& message) {
  ::testing::internal::CaptureStderr();
  log::error(message);
  return ::testing::internal::GetCapturedStderr();
}

TEST(Log, ShowsControlCharactersAsText) {
  EXPECT_THAT(logged("\x1b[2J\x1b]0;title\a\r\b\x7f"),
              EndsWith(R"(\x1b[2J\x1b]0;title\x07\x0d\x08\x7f)"
                       "\n"));
  // The one-character form of "ESC [", in UTF-8 and as a bare byte, and a right-to-left override.
  EXPECT_THAT(logged("\xc2\x9b \x9b \xe2\x80\xae\xe2\x80\xac"), EndsWith(R"(\x9b \x9b \u202e\u202c)"
                                                                         "\n"));
  EXPECT_THAT(logged("données\n\t潮 🌊"), EndsWith("données\n\t潮 🌊\n"));
}

TEST(Log, HidesAUrlsSecretPartsButNoCommonWord) {
  detail::register_secret_with_parts(
      "https://me:pass-word@judge.test/reward/hook-0123456789?key=key-word", "${URL}");
  EXPECT_THAT(logged("https://judge.test/reward/hook-0123456789: no /hook-0123456789 for "
                     "pass-word or key-word; reward 1"),
              EndsWith("${URL}: no /${URL} for ${URL} or ${URL}; reward 1\n"));
}

TEST(Log, AnExcerptDoesNotEndInHalfASecret) {
  detail::register_secret("first-half-second-half", "${KEY}");
  const std::string padding(190, '.');
  EXPECT_EQ(rewards::excerpt(padding + "first-half-second-half"), "'" + padding + "${KEY}'");
}

TEST(Log, AChildsLinesComeFirstAndWithoutSecrets) {
  detail::register_secret("written-in-two", "${KEY}");
  ::testing::internal::CaptureStderr();
  for (const std::string_view piece : {"bad key written-", "in-two\nno newline"}) {
    EXPECT_EQ(write(detail::child_stderr(), piece.data(), piece.size()), std::ssize(piece));
    usleep(20'000);
  }
  log::error("it failed");
  EXPECT_THAT(::testing::internal::GetCapturedStderr(),
              ::testing::AllOf(StartsWith("bad key ${KEY}\nno newline"), EndsWith("it failed\n")));
}

}  // namespace
}  // namespace ebb::testing
