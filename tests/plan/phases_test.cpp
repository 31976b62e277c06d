#include "plan/phases.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

Stage reading(const std::string& name, const std::string& role) {
  return {Phase{name, {{role, State::kWeights}}}, nullptr};
}

std::vector<std::string> names_of(const std::vector<Phase>& phases) {
  std::vector<std::string> names(phases.size());
  std::ranges::transform(phases, names.begin(), &Phase::name);
  return names;
}

TEST(DistinctPhases, MergesKindsOfStepInOrderAndAddsOnlyUncoveredOccasionalPhases) {
  const Stage a = reading("a", "first");
  const Stage b = reading("b", "first");
  const Stage c = reading("c", "second");
  const Stage d = reading("d", "second");
  const Stage on_host{std::nullopt, nullptr};
  const Stages occasional = {on_host, reading("covered", "second"), reading("new", "third")};
  EXPECT_THAT(
      names_of(detail::distinct_phases({{a, on_host, b, d, b, d}, {a, b, c, d}}, occasional)),
      ::testing::ElementsAre("a", "b", "c", "d", "new"));
}

}  // namespace
}  // namespace ebb::testing
