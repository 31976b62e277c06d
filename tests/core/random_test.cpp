#include "core/random.h"

#include <gtest/gtest.h>

namespace ebb {
namespace {

// The sampler takes the logarithms of u and of 1 - u, and both have to be finite.
TEST(RandomKey, UniformIsNeverZeroOrOne) {
  for (uint64_t step = 0; step < 1024; ++step) {
    ASSERT_GT(RandomKey{step << 32}.uniform(), 0) << step;
    ASSERT_LT(RandomKey{~(step << 32)}.uniform(), 1) << step;
  }
}

TEST(RandomKey, UniformIsItsBitsAsAFraction) {
  for (uint64_t step = 0; step < 1024; ++step) {
    for (const RandomKey key : {RandomKey{}.at(step), RandomKey{~(step << 32)}}) {
      ASSERT_NEAR(key.uniform(), static_cast<double>(key.bits) * 0x1p-64, 0x1p-24) << key.bits;
    }
  }
}

}  // namespace
}  // namespace ebb
