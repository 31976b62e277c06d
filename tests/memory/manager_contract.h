#pragma once

#include "tests/support/devices.h"
#include "tests/support/tiny_model.h"

namespace ebb::testing {

struct ContractCase {
  std::string backend;
  std::string device;
  int ranks;
  bool distributed;  ///< Which optimizer.
};

inline void PrintTo(const ContractCase& test, std::ostream* out) { *out << test.backend; }

/// What every memory backend must do. Link `ebb_manager_contract`, register the version, and write
/// `INSTANTIATE_MANAGER_CONTRACT(Name, "version")`.
class ManagerContract : public ::testing::TestWithParam<ContractCase> {
 public:
  static std::vector<ContractCase> cases(const std::string& backend);
  static std::string name_of(const ::testing::TestParamInfo<ContractCase>& test);

 protected:
  void SetUp() override { SKIP_WITHOUT_DEVICE(GetParam().device); }

  /// Runs `body` on each of the case's ranks, with a setup in bf16.
  static void on_each_rank(const std::function<void(const TrainingSetup&)>& body);
};

#define INSTANTIATE_MANAGER_CONTRACT(Name, version)                              \
  INSTANTIATE_TEST_SUITE_P(Name, ManagerContract,                                \
                           ::testing::ValuesIn(ManagerContract::cases(version)), \
                           ManagerContract::name_of)

}  // namespace ebb::testing
