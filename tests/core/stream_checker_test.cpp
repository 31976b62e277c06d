// The stream checker must report each kind of race, and nothing for code that is ordered.
#include "tests/support/stream_checker.h"

#include <gtest/gtest-spi.h>

#include "core/copy_engine.h"
#include "tests/support/devices.h"
#include "tests/support/ranks.h"

namespace ebb::testing {
namespace {

class StreamChecks : public ::testing::Test {
 protected:
  Event on_side_stream(const std::function<void()>& work) const {
    side.wait(engine.compute().record());
    const auto guard = side.use();
    work();
    return side.record();
  }

  detail::StreamChecker checker;
  CopyEngine engine{at::kCPU};
  Stream side = Stream::create(at::kCPU);
  std::shared_ptr<Region> region = Region::zeros(at::kCPU, 32);
  Tensor values = region->flat(at::kFloat);
};

TEST_F(StreamChecks, AnEventIsDoneOnlyOnceTheHostHasWaitedForItOrALaterOne) {
  const Event first = side.record();
  engine.compute().wait(first);
  const Event second = engine.compute().record();
  const Event unrelated = side.record();
  EXPECT_FALSE(first.done());
  second.wait();
  EXPECT_TRUE(first.done());
  EXPECT_FALSE(unrelated.done());
}

TEST_F(StreamChecks, ReportsAReadOfAnotherStreamsWrite) {
  on_side_stream([&] { values.slice(0, 2, 5).fill_(1); });
  EXPECT_NONFATAL_FAILURE(at::cat({values, values}),
                          "aten::cat (a read) on the compute stream does not wait for aten::fill_ "
                          "(a write) on stream 4, at bytes 8 to 20 of a region");
}

TEST_F(StreamChecks, ReportsAWriteUnderAnotherStreamsRead) {
  on_side_stream([&] { values.cpu(); });
  values.sum();
  EXPECT_NONFATAL_FAILURE(values.zero_(), "does not wait for aten::to (a read)");
}

TEST_F(StreamChecks, ReportsAnUnmappingThatOnlyAStreamWaitedFor) {
  engine.compute().wait(on_side_stream([&] { values.sum(); }));
  EXPECT_NONFATAL_FAILURE(region->release(), "unmapping (a write) on the host");
}

TEST_F(StreamChecks, ReportsAHostReadOfTheStoreThatOnlyAStreamWaitedFor) {
  const Tensor store = engine.host_store().allocate(32);
  engine.compute().wait(engine.copy_out(store, region->flat()));
  EXPECT_NONFATAL_FAILURE(store.sum(), "of the host store");
}

TEST_F(StreamChecks, AcceptsViewsSeparateBytesAndOrderedAccesses) {
  const Event written = on_side_stream([&] { values.slice(0, 0, 4).fill_(1); });
  at::zeros_like(values.view({2, 4}).t());
  values.slice(0, 4).fill_(2);
  engine.compute().wait(written);
  EXPECT_EQ(values.sum().item<float>(), 12);
}

TEST_F(StreamChecks, ReportsACollectiveThatAnotherStreamWaitedFor) {
  const auto body = [](const Rank& rank) {
    const Tensor sums = Region::zeros(at::kCPU, 32)->flat(at::kFloat);
    Collective reduction = rank.world.all_reduce(sums);
    {
      const auto guard = Stream::create(at::kCPU).use();
      reduction.wait();
    }
    if (rank.world.rank() == 0) sums.sum();
  };
  EXPECT_NONFATAL_FAILURE_ON_ALL_THREADS(on_ranks(2, body), "does not wait for all_reduce");
}

}  // namespace
}  // namespace ebb::testing
