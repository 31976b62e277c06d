#include "memory/bucketized_flat_tensors.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"
#include "tests/support/stream_checker.h"

namespace ebb::testing {
namespace {

using Flat = OnDevice;
INSTANTIATE_ON_DEVICES(Flat);

TEST_P(Flat, PacksAlignedViewsThatKeepTheirValuesAndAddresses) {
  for (const bool on_device : {false, true}) {
    CopyEngine engine(device);
    const std::vector<Tensor> tensors = {at::randn({3}, device), at::randn({5, 7}, device).t(),
                                         at::empty({0}, device), at::randn({}, device)};
    std::vector<Tensor> copies(tensors.size());
    std::ranges::transform(tensors, copies.begin(),
                           [](const Tensor& tensor) { return tensor.clone(); });
    FlatTensors flat(tensors, engine, {.on_device = on_device});
    EXPECT_EQ(flat.buffer().bytes(), 3 * 256);
    flat.offload();
    EXPECT_FALSE(is_resident(tensors[1]));
    EXPECT_EQ(engine.host_store().used_bytes(), on_device ? 0 : 3 * 256);
    flat.onload().wait();
    EXPECT_EQ(tensors[1].const_data_ptr(), static_cast<char*>(flat.buffer().start()) + 256);
    for (size_t i = 0; i < tensors.size(); ++i) EXPECT_TRUE(same_bits(tensors[i], copies[i]));
  }
}

TEST_P(Flat, AnEmptyListWorks) {
  CopyEngine engine(device);
  FlatTensors flat({}, engine);
  flat.offload();
  EXPECT_FALSE(flat.resident());
  flat.onload();
  EXPECT_TRUE(flat.resident());
  EXPECT_TRUE(BucketizedFlatTensors({}, 1, engine).buckets().empty());
}

TEST_P(Flat, TiedTensorsArePackedOnceAndStayTied) {
  CopyEngine engine(device);
  const Tensor weight = at::ones({64}, device);
  const Tensor alias = weight.detach();
  const BucketizedFlatTensors flat({weight, at::ones({64}, device), weight, alias},
                                   256.0 / (1 << 20), engine);
  EXPECT_EQ(flat.buckets().size(), 2);
  weight.fill_(3);
  EXPECT_EQ(alias.sum().item<float>(), 3 * 64);
  EXPECT_REFUSED(FlatTensors({weight, weight.slice(0, 1)}, engine), Error, "overlap");
}

TEST_P(Flat, BucketsGroupDtypesAndRespectTheLimit) {
  CopyEngine engine(device);
  const auto kib = [&](int64_t count, at::ScalarType dtype) {
    return at::ones({count * 1024 / dtype_bytes(dtype)}, at::device(device).dtype(dtype));
  };
  const std::vector<Tensor> tensors = {kib(600, at::kFloat), kib(100, at::kBFloat16),
                                       kib(400, at::kFloat), kib(100, at::kFloat),
                                       kib(2000, at::kFloat)};
  const auto sizes_in_kib = [&](double limit) {
    const BucketizedFlatTensors flat(tensors, limit, engine);
    std::multiset<int64_t> sizes;
    for (const FlatTensors& bucket : flat.buckets()) sizes.insert(bucket.buffer().bytes() / 1024);
    return sizes;
  };
  EXPECT_THAT(sizes_in_kib(1), ::testing::ElementsAre(100, 100, 1000, 2000));
  EXPECT_THAT(sizes_in_kib(0), ::testing::ElementsAre(100, 3100));
  EXPECT_EQ(tensors[1].scalar_type(), at::kBFloat16);
  EXPECT_REFUSED(FlatTensors(tensors, engine), Error, "expected one dtype");
}

TEST_P(Flat, ReleaseDropsWhatWasNotStored) {
  CopyEngine engine(device);
  const Tensor tensor = at::ones({10}, device);
  FlatTensors flat({tensor}, engine);
  flat.offload();
  flat.onload().wait();
  tensor.fill_(2);
  flat.release();
  flat.onload().wait();
  EXPECT_EQ(tensor.sum().item<float>(), 10);

  FlatTensors never_stored({at::ones({1}, device)}, engine);
  never_stored.release();
  EXPECT_REFUSED(never_stored.onload(), Error, "before it was ever stored");
}

TEST_P(Flat, CopiesAfterTheLastUserAndHostReadersWaitForTheCopy) {
  const auto checker = detail::StreamChecker::on(GetParam());
  CopyEngine engine(device);
  const Tensor tensor = at::zeros({1 << 20}, device);
  FlatTensors flat({tensor}, engine);
  float value = 0;
  for (const Stream& slow : {engine.compute(), engine.compute(), engine.outbound()}) {
    delay(slow, device);
    tensor.fill_(++value);
    flat.offload();
    EXPECT_TRUE(flat.stored().view(at::kFloat).eq(value).all().item<bool>());
    delay(engine.inbound(), device);
    engine.compute().wait(flat.onload());
    EXPECT_TRUE(tensor.eq(value).all().item<bool>());
  }
}

TEST(FlatOnRanks, EachRankCarriesOneSlice) {
  on_ranks(3, [](const Rank& rank) {
    for (const bool keep_whole : {false, true}) {
      CopyEngine engine(at::kCPU);
      const Tensor tensor =
          at::arange(250, at::kFloat);  // 1024 bytes aligned, and 1536 for 3 ranks.
      FlatTensors flat({tensor}, engine, {.shard_group = rank.world, .keep_whole = keep_whole});
      flat.offload();
      const int64_t stored = keep_whole ? 1536 : 512;
      EXPECT_EQ(engine.host_store().used_bytes(), stored);
      flat.onload();
      EXPECT_EQ(engine.moved_bytes(), stored + 512);
      EXPECT_TRUE(same_bits(tensor, at::arange(250, at::kFloat)));
    }
  });
}

}  // namespace
}  // namespace ebb::testing
