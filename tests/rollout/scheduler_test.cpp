#include "rollout/scheduler.h"

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

TEST(Scheduler, AGroupSharesItsPromptsFullPages) {
  Scheduler scheduler({{.prompt_tokens = 36, .samples = 3, .max_new_tokens = 13}}, 6, 8);
  const Admission admission = scheduler.admit();
  ASSERT_EQ(scheduler.running().size(), 3);
  EXPECT_THAT(scheduler.running()[0].pages, ElementsAre(1, 2, 3));
  EXPECT_THAT(scheduler.running()[2].pages, ElementsAre(1, 2, 5));
  EXPECT_EQ(admission.prefills.size(), 1);
  EXPECT_THAT(admission.copy_sources, ElementsAre(3, 3));
  EXPECT_THAT(admission.copy_targets, ElementsAre(4, 5));
}

TEST(Scheduler, ARowThatResumesWithAShortTurnGivesBackThePagesOfItsBurst) {
  Scheduler scheduler({{17, 1, 64}, {10, 1, 39}}, 7, 2, /*headroom_tokens=*/0);
  scheduler.admit();
  scheduler.reserve(
      [](const Row&) { return 48; });  // Each row takes three pages, and none is left.
  scheduler.pause({1, 0});
  scheduler.resume({1, 0}, 12, 13);
  scheduler.admit();
  EXPECT_EQ(scheduler.running().at(1).pages.size(), 1);
  EXPECT_TRUE(scheduler.reserve([](const Row& row) { return row.request == 0 ? 80 : 13; }).empty());
}

TEST(Scheduler, RowsWaitForPagesAndSharedOnesAreFreedLast) {
  Scheduler scheduler({{17, 2, 16}, {1, 1, 32}}, 4, 8);
  scheduler.admit();
  scheduler.retire([](const Row& row) { return row.sample == 0; });
  scheduler.admit();
  EXPECT_EQ(scheduler.running().size(), 1);  // One page is free, and two are needed.
  scheduler.retire([](const Row&) { return true; });
  EXPECT_FALSE(scheduler.done());
  scheduler.admit();
  EXPECT_EQ(scheduler.running().at(0).request, 1);
  EXPECT_REFUSED(Scheduler({{40, 1, 10}}, 4, 8), Error,
                 "holds 48 tokens, but one sequence needs 64");
}

TEST(Scheduler, APausedRowKeepsItsPagesUntilNothingElseCouldRun) {
  Scheduler scheduler({{10, 1, 10}, {1, 1, 16}, {1, 1, 32}}, 4, 8);
  scheduler.admit();
  scheduler.pause({0, 0});
  scheduler.resume({0, 0}, 10, 19);
  EXPECT_THAT(scheduler.admit().resumed.at(0).pages, ElementsAre(1, 2));

  scheduler.pause({0, 0});
  scheduler.admit();
  EXPECT_EQ(scheduler.running().size(), 1);  // The third request waits for the second.
  scheduler.remove({1, 0});
  scheduler.admit();
  EXPECT_EQ(scheduler.running().at(0).request, 2);

  scheduler.remove({2, 0});
  EXPECT_TRUE(scheduler.done());
  EXPECT_REFUSED(scheduler.resume({0, 0}, 10, 49), Error, "one sequence needs 64");
  scheduler.resume({0, 0}, 10, 48);
  EXPECT_EQ(scheduler.admit().recomputed.at(0).pages.size(), 3);
}

TEST(Scheduler, WithHeadroomRowsStartOnWhatTheyNeedSoon) {
  // Each row may come to need four pages, and needs two within its headroom.
  const std::vector<RequestShape> requests(4, {.prompt_tokens = 10, .max_new_tokens = 50});
  Scheduler reserving(requests, 8, 8);
  reserving.admit();
  EXPECT_EQ(reserving.running().size(), 1);
  Scheduler growing(requests, 8, 8, /*headroom_tokens=*/16);
  growing.admit();
  ASSERT_EQ(growing.running().size(), 3);
  EXPECT_EQ(growing.running()[2].pages.size(), 1);
  EXPECT_TRUE(growing.reserve([](const Row&) { return 32; }).empty());
  EXPECT_EQ(growing.running()[2].pages.size(), 2);
}

TEST(Scheduler, TheLastRowIsPreemptedAndKeepsItsSharedPrompt) {
  Scheduler scheduler({{.prompt_tokens = 20, .samples = 2, .max_new_tokens = 40}}, 6, 8, 0);
  scheduler.admit();
  EXPECT_TRUE(scheduler.reserve([](const Row&) { return 48; }).empty());
  const std::vector<Row> preempted = scheduler.reserve([](const Row&) { return 49; });
  ASSERT_EQ(preempted.size(), 1);
  EXPECT_EQ(preempted[0].sample, 1);
  EXPECT_THAT(preempted[0].pages, ElementsAre(1));
  EXPECT_EQ(scheduler.running().at(0).pages.size(), 4);

  EXPECT_TRUE(scheduler.admit().resumed.empty());  // Its 48 tokens do not fit yet.
  scheduler.remove({0, 0});
  const Admission admission = scheduler.admit();
  EXPECT_THAT(admission.resumed.at(0).pages, ElementsAre(1, ::testing::_, ::testing::_));
}

}  // namespace
}  // namespace ebb::testing
