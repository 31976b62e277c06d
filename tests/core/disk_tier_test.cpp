#include "core/disk_tier.h"

#include "core/copy_engine.h"
#include "core/random.h"
#include "tests/support/devices.h"

namespace ebb::testing {
namespace {

using DiskTier = OnDevice;
INSTANTIATE_ON_DEVICES(DiskTier);

/// The descriptor of the only file that this process has open in a folder.
fs::path open_file_in(const fs::path& folder) {
  for (const fs::directory_entry& entry : fs::directory_iterator("/proc/self/fd")) {
    std::error_code closed;
    if (fs::read_symlink(entry, closed).parent_path() == fs::canonical(folder)) return entry;
  }
  return {};
}

TEST_P(DiskTier, HoldsWhatWasWrittenAtAnyOffsetAndLeavesNoFile) {
  const TempDir folder;
  CopyEngine engine(device);
  engine.open_disk({.folder = folder.path(), .staging_bytes = 8192});
  constexpr int64_t kCount = 30'001;
  const Tensor neighbour = engine.allocate_on_disk(10);
  const Tensor store = engine.allocate_on_disk(2 * kCount).view(at::kShort);
  const Tensor truth = at::zeros({kCount}, at::kShort);
  for (uint64_t turn = 0; turn < 40; ++turn) {
    const int64_t begin = RandomKey{turn}.at(0).below(kCount);
    const Range range{begin, begin + 1 + RandomKey{turn}.at(1).below(kCount - begin)};
    const Tensor values = part_of(truth, range).random_(1, 1000).to(device);
    engine.copy_out(part_of(store, range), values).wait();
  }
  const Tensor back = at::empty({kCount - 3}, truth.options().device(device));
  engine.copy_in(back, store.slice(0, 3), engine.compute().record()).wait();
  engine.check_disk();
  EXPECT_TRUE(back.cpu().equal(truth.slice(0, 3)));
  EXPECT_TRUE(detail::in_memory(store.slice(0, 4097)).equal(truth.slice(0, 4097)));
  EXPECT_FALSE(detail::in_memory(neighbour).any().item<bool>());
  EXPECT_TRUE(fs::is_empty(folder.path()));
}

TEST_P(DiskTier, NamesAFailedReadAndADiskThatDoesNotAnswer) {
  const TempDir folder;
  const Tensor values = at::zeros({32 << 20}, at::device(device).dtype(at::kByte));
  const auto read = [&](CopyEngine& engine, const Tensor& store) {
    engine.copy_in(values, store, engine.compute().record()).wait();
    engine.check_disk();
  };
  {
    CopyEngine engine(device);
    engine.open_disk({.folder = folder.path()});
    const Tensor store = engine.allocate_on_disk(values.numel());
    fs::resize_file(open_file_in(folder.path()), 4096);
    EXPECT_REFUSED(read(engine, store), Error,
                   "cannot read offloaded state in " + folder.path().string());
  }
  // The request outlives its failure, so its buffer has to as well.
  static auto* const kImpatient = new std::deque<CopyEngine>;
  CopyEngine& engine = kImpatient->emplace_back(device);
  engine.open_disk({.folder = folder.path(), .timeout = std::chrono::nanoseconds(-1)});
  const Tensor store = engine.allocate_on_disk(values.numel());
  const auto read_until_one_is_late = [&] {
    for (int attempt = 0; attempt < 100; ++attempt) read(engine, store);
  };
  EXPECT_REFUSED(read_until_one_is_late(), Error, "the disk has not answered");
}

}  // namespace
}  // namespace ebb::testing
