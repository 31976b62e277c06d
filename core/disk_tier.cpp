#include "core/disk_tier.h"

#include <array>

#include "core/cuda/runtime.h"
#include "core/error.h"
#include "core/log.h"

namespace ebb::detail {
namespace {

constexpr int64_t kBlock = BackingStore::kBlockBytes;

Range blocks_around(Range bytes) {
  return {bytes.begin / kBlock * kBlock, round_up(bytes.end, kBlock)};
}

/// Whole blocks of the scratch file.
class Extent : public BackingStore {
 public:
  Extent(std::shared_ptr<DiskFile> file, int64_t bytes)
      : file_(std::move(file)), start_(file_->append(round_up(bytes, kBlock))) {}

  void read(Range bytes, char* buffer) const override {
    file_->read(blocks_around(bytes).shifted(start_), buffer);
  }

  /// A block that is written only in part keeps its other bytes.
  void write(Range bytes, char* buffer) const override {
    const Range blocks = blocks_around(bytes);
    for (const Range kept : {Range{blocks.begin, bytes.begin}, Range{bytes.end, blocks.end}}) {
      if (kept.size() == 0) continue;
      alignas(kBlock) std::array<char, kBlock> block{};
      read(kept, block.data());
      std::copy_n(block.data() + kept.begin % kBlock, kept.size(),
                  buffer + (kept.begin - blocks.begin));
    }
    file_->write(blocks.shifted(start_), buffer);
  }

 private:
  std::shared_ptr<DiskFile> file_;
  int64_t start_;
};

}  // namespace

DiskTier::DiskTier(at::Device device, HostStore& host_store, const DiskOptions& options)
    : device_(device),
      stream_(Stream::create(device)),
      staging_(host_store.allocate(options.staging_bytes)),
      file_(std::make_shared<DiskFile>(options.folder, options.timeout)) {
  require(options.staging_bytes >= kBlock, "DiskTier: expected a buffer of at least one block");
}

DiskTier::~DiskTier() {
  try {
    stream_.record().wait();
  } catch (const std::exception& error) {
    log::error(error.what());
  }
}

Tensor DiskTier::allocate(int64_t bytes) {
  used_bytes_ += bytes;
  return handle_of(std::make_shared<Extent>(file_, bytes), bytes);
}

Event DiskTier::copy(const Event& after, const Tensor& target, const Tensor& source) {
  const bool writes = backing_of(target).has_value();
  const BackedBytes backed = backing_of(writes ? target : source).value();
  const Tensor on_device = (writes ? source : target).view(-1).view(at::kByte);
  char* buffer = static_cast<char*>(staging_.data_ptr());
  const int64_t most = staging_.numel() / kBlock * kBlock;
  const auto guard = stream_.use();
  stream_.wait(after);
  for (int64_t begin = blocks_around(backed.bytes).begin; begin < backed.bytes.end; begin += most) {
    const Range bytes = backed.bytes.intersect({begin, begin + most});
    const Tensor staged = part_of(staging_, bytes.shifted(-begin));
    const Tensor own = part_of(on_device, bytes.shifted(-backed.bytes.begin));
    if (writes) {
      staged.copy_(own, /*non_blocking=*/true);
      queue([store = backed.store, bytes, buffer] { store->write(bytes, buffer); });
    } else {
      queue([store = backed.store, bytes, buffer] { store->read(bytes, buffer); });
      own.copy_(staged, /*non_blocking=*/true);
    }
  }
  return stream_.record();
}

void DiskTier::queue(std::function<void()> transfer) {
  if (device_.is_cpu()) return transfer();
  cuda::queue_on_host([this, transfer = std::move(transfer)] {
    try {
      check();  // After one failure the rest is skipped, so that the job ends soon.
      transfer();
    } catch (...) {
      const std::scoped_lock lock(mutex_);
      failure_ = std::current_exception();
    }
  });
}

void DiskTier::check() const {
  const std::scoped_lock lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
}

}  // namespace ebb::detail
