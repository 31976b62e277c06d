#include "parallel/resources.h"

#include <list>
#include <numeric>

#include "parallel/nccl_variables.h"
#include "tests/support/files.h"

namespace ebb::testing {
namespace {

using detail::RankResources;
using detail::ResourceShare;
using ::testing::Each;
using ::testing::ElementsAre;

std::vector<int> cpus(int first, int count) {
  std::vector<int> numbers(count);
  std::iota(numbers.begin(), numbers.end(), first);
  return numbers;
}

RankResources with_gpus(const std::string& host, int local_rank, std::vector<std::string> gpus) {
  return {host, local_rank, std::move(gpus), cpus(0, 8), 8};
}

/// One field of every rank's share.
template <typename Field>
std::vector<Field> shares(const std::vector<RankResources>& ranks, Field ResourceShare::* field) {
  std::vector<Field> values(ranks.size());
  for (int rank = 0; rank < std::ssize(ranks); ++rank) {
    values[rank] = detail::share_resources(ranks, rank).*field;
  }
  return values;
}

TEST(Resources, RanksAreCountedByHostWithoutTheLaunchersHelp) {
  const std::vector ranks = {with_gpus("a", 0, {}), with_gpus("b", 0, {}), with_gpus("a", 0, {})};
  EXPECT_THAT(shares(ranks, &ResourceShare::ranks_on_host), ElementsAre(2, 1, 2));
  EXPECT_THAT(shares(ranks, &ResourceShare::threads), ElementsAre(4, 8, 4));
  EXPECT_THAT(shares(ranks, &ResourceShare::job_shares_gpus), Each(false));
}

TEST(Resources, OneVisibleGpuForEachRankIsNotASharedGpu) {
  const std::vector ranks = {with_gpus("a", 0, {"x"}), with_gpus("a", 1, {"y"})};
  EXPECT_THAT(shares(ranks, &ResourceShare::gpu), Each(0));
  EXPECT_THAT(shares(ranks, &ResourceShare::ranks_on_gpu), Each(1));
  EXPECT_THAT(shares(ranks, &ResourceShare::job_shares_gpus), Each(false));
}

TEST(Resources, ASharedGpuIsKnownByItsUuidEvenAcrossContainers) {
  const std::vector ranks = {with_gpus("a", 0, {"x", "y"}), with_gpus("a", 1, {"x", "y"}),
                             with_gpus("container", 0, {"y"})};
  EXPECT_THAT(shares(ranks, &ResourceShare::ranks_on_gpu), ElementsAre(1, 2, 2));
  EXPECT_THAT(shares(ranks, &ResourceShare::job_shares_gpus), Each(true));
}

TEST(Resources, GpusGoByLocalRankOrElseByRank) {
  const std::vector<std::string> on_a = {"w", "x"};
  const std::vector<std::string> on_b = {"y", "z"};
  const std::vector ranks = {with_gpus("a", 1, on_a), with_gpus("b", 0, on_b),
                             with_gpus("a", 0, on_a), with_gpus("b", 0, on_b)};
  EXPECT_THAT(shares(ranks, &ResourceShare::gpu), ElementsAre(1, 0, 0, 1));
  EXPECT_THAT(shares(ranks, &ResourceShare::job_shares_gpus), Each(false));
}

TEST(Resources, ARankWithoutAGpuAmongRanksWithOneIsNamed) {
  EXPECT_REFUSED(detail::share_resources({with_gpus("a", 0, {"x"}), with_gpus("b", 0, {})}, 0),
                 InputError, "rank 1 has no usable GPU");
}

TEST(Resources, EachCpuIsDividedOnce) {
  const auto threads = [](const std::vector<std::vector<int>>& masks, int libtorch_threads) {
    std::vector<RankResources> ranks(masks.size());
    std::ranges::transform(masks, ranks.begin(), [&](const std::vector<int>& mask) {
      return RankResources{.host = "a", .cpus = mask, .threads = libtorch_threads};
    });
    return shares(ranks, &ResourceShare::threads);
  };
  EXPECT_THAT(threads({cpus(0, 8), cpus(8, 8)}, 8), Each(8));
  EXPECT_THAT(threads({cpus(0, 8), cpus(8, 8)}, 64), Each(8));
  EXPECT_THAT(threads({cpus(0, 30), cpus(0, 30), cpus(0, 30)}, 30), Each(10));
  // Two ranks are bound to one socket and one to another. A core has two hardware threads.
  EXPECT_THAT(threads({cpus(0, 16), cpus(0, 16), cpus(16, 16)}, 8), ElementsAre(4, 4, 8));
  EXPECT_THAT(threads({cpus(0, 1), cpus(0, 1)}, 1), Each(1));
}

class NcclVariables : public ::testing::Test {
 protected:
  NcclVariables() {
    for (const char* name : {"NCCL_GRAPH_REGISTER", "NCCL_SET_THREAD_NAME", "NCCL_SOCKET_IFNAME",
                             "NCCL_HOSTID", "NCCL_IB_DISABLE"}) {
      unset_.emplace_back(name, std::nullopt);
    }
  }

  const Placement placement{.rank = 1, .world_size = 2, .local_rank = 1, .local_size = 2};

 private:
  std::list<ScopedVariable> unset_;
};

TEST_F(NcclVariables, GraphRegistrationIsOffUnlessTheUserSetsIt) {
  detail::set_nccl_variables(placement, /*job_shares_gpus=*/false);
  EXPECT_EQ(environment_variable("NCCL_GRAPH_REGISTER"), "0");
  const ScopedVariable wish("NCCL_GRAPH_REGISTER", "1");
  detail::set_nccl_variables(placement, /*job_shares_gpus=*/false);
  EXPECT_EQ(environment_variable("NCCL_GRAPH_REGISTER"), "1");
}

// NCCL uses NVLink only between ranks that have the same host id.
TEST_F(NcclVariables, RanksPassForSeparateMachinesOnlyIfTheyShareAGpu) {
  detail::set_nccl_variables(placement, /*job_shares_gpus=*/false);
  EXPECT_EQ(environment_variable("NCCL_HOSTID"), std::nullopt);
  EXPECT_EQ(environment_variable("NCCL_IB_DISABLE"), std::nullopt);
  detail::set_nccl_variables(placement, /*job_shares_gpus=*/true);
  EXPECT_EQ(environment_variable("NCCL_HOSTID"), "ebb-rank-1");
}

}  // namespace
}  // namespace ebb::testing
