#include "tests/memory/two_roles.h"
#include "tests/support/files.h"

namespace ebb::testing::two_roles {
namespace {

int64_t moved_bytes(const MemoryPlan& plan) {
  int64_t bytes = 0;
  for (size_t phase = 0; phase < plan.request().phases.size(); ++phase) {
    bytes += plan.moved_bytes(phase);
  }
  return bytes;
}

TEST(MemoryPlan, MovesNothingWhereEverythingFits) {
  const MemoryPlan roomy(request(418));
  EXPECT_EQ(roomy.device_peak_bytes(), 418);
  EXPECT_EQ(roomy.workspace(), 2);
  const MemoryPlan tight(request(228));
  EXPECT_EQ(tight.workspace(), 1);
  EXPECT_EQ(tight.host_bytes() + tight.window_bytes() + moved_bytes(tight), 0);
}

TEST(MemoryPlan, TheSmallestPlanHoldsOnlyWhatAPhaseNeeds) {
  EXPECT_FALSE(MemoryPlan(request(74)).fits());
  EXPECT_EQ(MemoryPlan(request(74)).device_peak_bytes(), 75);
  EXPECT_EQ(MemoryPlan(request(74)).largest_phase(), 2);
  EXPECT_EQ(MemoryPlan(request(74)).host_bytes(), 170);
  // Both ways for the moments and the trained weights, and in for the frozen ones.
  EXPECT_EQ(moved_bytes(MemoryPlan(request(74))), 2 * 130 + 2 * 20 + 20);
  EXPECT_TRUE(MemoryPlan(request(75)).fits());
}

TEST(MemoryPlan, SpendsRoomOnOverlapAndThenOnKeepingBuckets) {
  const MemoryPlan overlapped(request(108));
  EXPECT_TRUE(overlapped.allows(kGrads, kGenerate));
  EXPECT_TRUE(overlapped.allows(kFrozen, kGenerate));
  EXPECT_EQ(overlapped.kept_buckets(kMoments), 0);
  EXPECT_EQ(MemoryPlan(request(173)).kept_buckets(kMoments), 1);
}

TEST(MemoryPlan, WhatTheJobOffloadsLeavesHoweverMuchRoomThereIs) {
  const MemoryPlan plan(request(1000, true));
  EXPECT_FALSE(plan.allows(kWeights, kScore));
  EXPECT_FALSE(plan.allows(kGrads, kScore));
  EXPECT_FALSE(plan.allows(kFrozen, kBackward));
  EXPECT_EQ(plan.host_bytes(), 170);
}

TEST(MemoryPlan, ReleasesTheWorkspaceOnlyWhereTheKvCacheNeedsItsRoom) {
  const auto plan_within = [](int64_t budget) {
    PlanRequest large_cache = request(budget);
    large_cache.workspaces = {{.bytes = 50, .rollout_bytes = 5}};
    large_cache.kv_cache_bytes = {1, 85};
    return MemoryPlan(large_cache);
  };
  const MemoryPlan tight = plan_within(120);
  EXPECT_EQ(tight.kv_cache(), 1);
  EXPECT_TRUE(tight.releases_workspace(kGenerate));
  EXPECT_FALSE(tight.releases_workspace(kBackward));
  EXPECT_EQ(tight.allocator_limit(kGenerate), 5);
  EXPECT_EQ(tight.allocator_limit(kBackward), 50);
  EXPECT_FALSE(plan_within(165).releases_workspace(kGenerate));
}

TEST(MemoryPlan, KeepsOnTheDeviceWhatTheHostCannotHold) {
  PlanRequest small_host = request(140);
  small_host.host_budget = 105;
  EXPECT_TRUE(MemoryPlan(small_host).fits());
  small_host.device_budget = 139;
  EXPECT_FALSE(MemoryPlan(small_host).fits());
}

// Only whole buckets go to the disk, so a part of its budget is of no use.
TEST(MemoryPlan, MoreMemoryNeverTurnsAFitIntoARefusalBesideASmallDisk) {
  int fitting = 0;
  for (const int64_t disk : {30, 100, 120}) {
    std::map<int64_t, bool> fitted_on_less_device;
    for (int64_t device = 70; device < 440; device += 7) {
      bool fitted_on_less_host = false;
      for (int64_t host = 0; host < 180; host += 5) {
        PlanRequest own = request(device);
        own.host_budget = host;
        own.disk_budget = disk;
        const bool fits = MemoryPlan(own).fits();
        ASSERT_TRUE(fits || !(fitted_on_less_host || fitted_on_less_device[host]))
            << device << ", " << host << ", " << disk;
        fitting += (fitted_on_less_device[host] = fitted_on_less_host = fits) ? 1 : 0;
      }
    }
  }
  EXPECT_GT(fitting, 1000);
}

}  // namespace
}  // namespace ebb::testing::two_roles
