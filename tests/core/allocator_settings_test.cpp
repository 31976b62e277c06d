#include "core/cuda/allocator_settings.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

std::string settings_with(const std::optional<std::string>& cuda,
                          const std::optional<std::string>& general) {
  const ScopedVariable first("PYTORCH_CUDA_ALLOC_CONF", cuda);
  const ScopedVariable second("PYTORCH_ALLOC_CONF", general);
  return detail::allocator_settings();
}

TEST(AllocatorSettings, TheUsersComeLastAndSoWin) {
  EXPECT_EQ(settings_with({}, {}), "expandable_segments:True");
  EXPECT_EQ(settings_with("expandable_segments:False", {}),
            "expandable_segments:True,expandable_segments:False");
  EXPECT_EQ(settings_with({}, "max_split_size_mb:64"),
            "expandable_segments:True,max_split_size_mb:64");
  EXPECT_EQ(settings_with("max_split_size_mb:32", "max_split_size_mb:64"),
            "expandable_segments:True,max_split_size_mb:32");
}

}  // namespace
}  // namespace ebb::testing
