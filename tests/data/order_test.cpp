#include "data/order.h"

#include "data/batching.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

TEST(ExampleOrder, EachPassHasEveryExampleOnceInANewOrder) {
  ExampleOrder order(20, RandomKey{1});
  std::array<Indices, 2> passes;
  for (int64_t position = 0; position < 40; ++position) {
    passes.at(position / 20).push_back(order.at(position));
  }
  EXPECT_THAT(passes, ::testing::Each(::testing::UnorderedElementsAreArray(all_indices(20))));
  EXPECT_NE(passes[0], passes[1]);
  EXPECT_EQ(order.at(3), passes[0][3]);
}

TEST(ExampleOrder, SourcesTakeTurnsByWeightAndKeepTheirOwnPasses) {
  const std::vector<ExampleOrder::Source> sources = {{2, 3}, {0, 5}, {4, 0}, {3, 1}};
  ExampleOrder order(sources, {});
  Indices taken;
  for (int64_t position = 0; position < 8; ++position) taken.push_back(order.at(position));
  EXPECT_THAT(taken, ElementsAre(0, 1, 6, 0, 1, 0, 7, 1));
  EXPECT_THAT(order.place_at(4).taken, ElementsAre(3, 0, 0, 1));

  ExampleOrder reweighted({{2, 1}, {0, 5}, {4, 0}, {3, 9}}, order.place_at(4));
  EXPECT_EQ(reweighted.at(4), 7);
  EXPECT_EQ(reweighted.at(8), 1);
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
