#pragma once

#include "core/child_stderr.h"
#include "rewards/reward.h"
#include "tests/support/files.h"

namespace ebb::testing {

inline std::vector<RewardQuery> queries_of(const std::vector<std::string>& responses,
                                           const Json& label = nullptr) {
  std::vector<RewardQuery> queries;
  queries.reserve(responses.size());
  for (const std::string& response : responses) {
    queries.push_back(
        {.prompt = "<s>Q", .response = response, .whole = "<s>Q" + response, .label = label});
  }
  return queries;
}

/// What this process and its children write to standard error during `work`.
template <typename Work>
std::string standard_error_of(const Work& work) {
  ::testing::internal::CaptureStderr();
  EXPECT_NO_THROW(work());
  detail::flush_child_stderr();  // An earlier test may have registered a secret.
  return ::testing::internal::GetCapturedStderr();
}

}  // namespace ebb::testing
