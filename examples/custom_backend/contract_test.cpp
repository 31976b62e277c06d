#include "per_layer_backend.h"
#include "tests/memory/manager_contract.h"

namespace ebb::testing {
namespace {

INSTANTIATE_MANAGER_CONTRACT(PerLayer, "v5");

TEST(PerLayer, HasOneBucketPerLayer) {
  // The final norm, two layers and the embeddings.
  EXPECT_EQ(TinyTraining({.backend = "v5"}).ddp->buckets().size(), 4);
}

}  // namespace
}  // namespace ebb::testing

int main(int argc, char** argv) {
  per_layer::register_backend();
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
