#include "optim/layouts.h"

#include "optim/distributed_data_parallel.h"
#include "tests/support/files.h"
#include "tests/support/ranks.h"

namespace ebb::testing {
namespace {

using ::testing::ElementsAre;

/// In reverse order of use: e 33, d 200 (an expert), c 7 (fp32), b 70 (an expert), a 100.
ParameterSet five_parameters() {
  ParameterSet parameters(at::kBFloat16);
  parameters.add("a", {10, 10});
  parameters.add("frozen", {9}, {.trainable = false});
  parameters.add("b", {70}, {.expert = true});
  parameters.add("c", {7}, {}, at::kFloat);
  parameters.add("d", {200}, {.expert = true});
  parameters.add("e", {33});
  return parameters;
}

/// Each bucket in launch order, as "offsets / capacity / the last of 3 ranks' shard". Buckets close
/// at 200 fp32 gradients. With `own_experts`, no two ranks hold the same experts.
template <typename Layout>
std::vector<std::string> buckets_of(bool fp32_grads = true, bool own_experts = false) {
  std::vector<std::string> described;
  on_ranks(3, [&](const Rank& rank) {
    ParameterSet parameters = five_parameters();
    const DistributedDataParallel ddp(parameters, std::make_shared<Layout>(),
                                      {true, fp32_grads, 800.0 / (1 << 20)},
                                      {rank.world, own_experts ? Group() : rank.world});
    if (rank.world.rank() != 2) return;
    for (const auto& bucket : ddp.buckets()) {
      std::string text;
      for (const Slot& slot : bucket->slots()) {
        const auto offset_in = [](const Region& region, const Tensor& view) {
          return (static_cast<const char*>(view.const_data_ptr()) -
                  static_cast<char*>(region.start())) /
                 view.element_size();
        };
        const Parameter& parameter = *slot.parameter;
        text += concat(parameter.name, "@", offset_in(*bucket->grad_region(), parameter.main_grad),
                       " ");
        if (bucket->weight_region()) {
          EXPECT_EQ(offset_in(*bucket->weight_region(), parameter.weight), slot.range.begin);
        }
      }
      described.push_back(concat(text, "/ ", bucket->capacity(), " / ", bucket->shard().begin, "-",
                                 bucket->shard().end,
                                 bucket->weight_region() ? " with weights" : ""));
    }
  });
  return described;
}

TEST(Layouts, V1HasOneBucketPerGradDtypePaddedToTheRanks) {
  EXPECT_THAT(buckets_of<BufferLayoutV1>(),
              ElementsAre("e@0 d@33 c@233 b@240 a@310 / 411 / 274-411"));
  EXPECT_THAT(buckets_of<BufferLayoutV1>(false),
              ElementsAre("c@0 / 9 / 6-9", "e@0 d@33 b@233 a@303 / 405 / 270-405"));
}

TEST(Layouts, V2PadsEachBucketToTheRanks) {
  EXPECT_THAT(buckets_of<BufferLayoutV2>(),
              ElementsAre("e@0 d@33 / 234 / 156-234", "c@0 b@7 a@77 / 177 / 118-177"));
}

TEST(Layouts, V3AlignsStartsSplitsByWeightDtypeAndHoldsTheWeights) {
  EXPECT_THAT(buckets_of<BufferLayoutV3>(), ElementsAre("e@0 d@64 / 384 / 256-384 with weights",
                                                        "c@0 / 384 / 256-384 with weights",
                                                        "b@0 a@128 / 384 / 256-384 with weights"));
}

TEST(Layouts, V4ShardsExpertsOverTheirOwnGroup) {
  EXPECT_THAT(
      buckets_of<BufferLayoutV4>(true, true),
      ElementsAre("d@0 / 256 / 0-256 with weights", "c@0 / 384 / 256-384 with weights",
                  "b@0 / 128 / 0-128 with weights", "e@0 a@64 / 384 / 256-384 with weights"));
}

TEST(Layouts, AlignedShardsCutParametersOnlyBetweenBlocks) {
  ParameterSet parameters = five_parameters();
  const auto check = [&](const BufferLayout& layout, int ranks) {
    for (const PlannedBucket& bucket :
         plan_buckets(parameters, layout, {.shard_alignment = 16}, ranks, ranks)) {
      EXPECT_EQ(bucket.capacity % ranks, 0);
      EXPECT_EQ(bucket.capacity / ranks % 16, 0);
      int64_t end = 0;
      for (const Slot& slot : bucket.slots) {
        EXPECT_EQ(slot.range.begin % 16, 0);
        EXPECT_GE(slot.range.begin, end);
        EXPECT_EQ(slot.range.size(), slot.parameter->weight.numel());
        end = slot.range.end;
      }
      EXPECT_LE(end, bucket.capacity);
    }
  };
  for (const int ranks : {3, 64}) {
    check(BufferLayoutV1(), ranks);
    check(BufferLayoutV3(), ranks);
  }
}

TEST(Bucket, RefusesAParameterTwiceOfTheWrongDtypeOrPastTheCapacity) {
  ParameterSet parameters(at::kBFloat16);
  Parameter& first = parameters.add("first", {8});
  Parameter& second = parameters.add("second", {8});
  Parameter& wide = parameters.add("wide", {1}, {}, at::kFloat);
  Bucket bucket({.weight_dtype = at::kBFloat16}, 15, {}, at::kCPU);
  bucket.add(first, 0);
  EXPECT_REFUSED(bucket.add(first, 8), Error, "first is in a buffer already");
  EXPECT_REFUSED(bucket.add(wide, 8), Error, "expected dtype bf16, but wide is fp32");
  EXPECT_REFUSED(bucket.add(second, 8), Error, "capacity of 15");
  EXPECT_REFUSED(bucket.add(second, 7), Error, "only 8 to");
}

}  // namespace
}  // namespace ebb::testing
