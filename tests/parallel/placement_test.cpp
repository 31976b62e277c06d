#include "parallel/placement.h"

#include <list>

#include "tests/support/files.h"

namespace ebb::testing {
namespace {

Placement placement_with(const std::map<std::string, std::string>& variables) {
  std::list<ScopedVariable> scope;
  for (const char* name : {"RANK", "OMPI_COMM_WORLD_RANK", "SLURM_PROCID", "SLURM_JOB_ID",
                           "MASTER_ADDR", "MASTER_PORT"}) {
    scope.emplace_front(
        name, variables.contains(name) ? std::optional(variables.at(name)) : std::nullopt);
  }
  for (const auto& [name, value] : variables) scope.emplace_front(name, value);
  Placement placement = Placement::from_environment();
  while (!scope.empty()) scope.pop_front();
  return placement;
}

TEST(Placement, ReadsSlurmsVariables) {
  const Placement placement = placement_with({{"SLURM_PROCID", "9"},
                                              {"SLURM_STEP_NUM_TASKS", "16"},
                                              {"SLURM_LOCALID", "1"},
                                              {"SLURM_STEP_TASKS_PER_NODE", "8(x2)"},
                                              {"SLURM_STEP_NODELIST", "gpu[03-04]"},
                                              {"SLURM_JOB_ID", "123456"}});
  EXPECT_THAT((std::array{placement.rank, placement.world_size, placement.local_rank,
                          placement.local_size, placement.store_port}),
              ::testing::ElementsAre(9, 16, 1, 8, 23456));
  EXPECT_EQ(placement.store_host, "gpu03");
}

TEST(Placement, ABatchScriptWithoutSrunIsOneRank) {
  EXPECT_EQ(placement_with({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}).world_size, 1);
}

TEST(Placement, RefusesVariablesThatCannotBeRight) {
  EXPECT_REFUSED(placement_with({{"RANK", "2"}, {"WORLD_SIZE", "2"}}), InputError,
                 "RANK is 2, but WORLD_SIZE is only 2");
  EXPECT_REFUSED(placement_with({{"RANK", "x"}, {"WORLD_SIZE", "2"}}), InputError, "RANK is 'x'");
  EXPECT_REFUSED(placement_with({{"RANK", "0"}, {"WORLD_SIZE", "2"}}), InputError,
                 "set MASTER_ADDR");
}

}  // namespace
}  // namespace ebb::testing
