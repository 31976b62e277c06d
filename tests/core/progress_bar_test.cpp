#include "core/progress_bar.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <thread>

namespace ebb::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::Not;

TEST(ProgressBar, LogsAPlainLineForLongWorkWithoutATerminal) {
  ::testing::internal::CaptureStderr();
  {
    detail::ProgressBar bar("tokenizing", 0, 4 << 20);
    std::this_thread::sleep_for(std::chrono::milliseconds(2'100));
    bar.update(1 << 20);
  }
  const std::string shown = ::testing::internal::GetCapturedStderr();
  EXPECT_THAT(shown, HasSubstr("tokenizing: 25% of 4.00 MiB"));
  EXPECT_THAT(shown, Not(HasSubstr("\r")));
}

}  // namespace
}  // namespace ebb::testing
