#pragma once

#include <mutex>

#include "core/backing_store.h"
#include "core/disk_file.h"
#include "core/host_store.h"
#include "core/stream.h"

namespace ebb::detail {

struct DiskOptions {
  fs::path folder;
  std::chrono::nanoseconds timeout = std::chrono::minutes(30);
  int64_t staging_bytes = mebibytes(32);  ///< Of host memory. It must be at least one block.
};

/// Keeps offloaded state in files, and copies it through a pinned buffer. On a GPU the file's reads
/// and writes are queued on a stream as the copies are, so that they block neither the host nor
/// compute.
class DiskTier {
 public:
  DiskTier(at::Device device, HostStore& host_store, const DiskOptions& options);
  ~DiskTier();
  DiskTier(const DiskTier&) = delete;
  DiskTier& operator=(const DiskTier&) = delete;

  /// A handle of new zeros in the scratch file.
  Tensor allocate(int64_t bytes);

  /// Copies between a contiguous tensor on the device and a view of any handle, after `after`.
  Event copy(const Event& after, const Tensor& target, const Tensor& source);

  /// Throws if a read or a write that was queued has failed. Whatever was computed since is wrong.
  void check() const;

  int64_t used_bytes() const { return used_bytes_; }

 private:
  void queue(std::function<void()> transfer);

  at::Device device_;
  Stream stream_;
  Tensor staging_;
  std::shared_ptr<DiskFile> file_;
  int64_t used_bytes_ = 0;
  mutable std::mutex mutex_;
  std::exception_ptr failure_;
};

}  // namespace ebb::detail
