#pragma once

#include "core/files.h"

namespace ebb::detail {

/// A name beside `target` that no other thread, process or machine uses.
fs::path private_name_beside(const fs::path& target);

/// The file that one download of a blob writes. Some shared file systems grant a lock to everyone
/// who asks, so each download has a file of its own, and a lock that fails only costs bandwidth.
class PartialBlob {
 public:
  /// Takes over the bytes of an earlier download that failed or was killed, if there is one.
  explicit PartialBlob(fs::path blob);

  /// Leaves an unfinished file as `BLOB.incomplete`, for the next attempt to take over.
  ~PartialBlob();

  PartialBlob(const PartialBlob&) = delete;
  PartialBlob& operator=(const PartialBlob&) = delete;

  const fs::path& path() const { return path_; }

  /// Makes the finished file the blob, unless another download got there first.
  void publish() const;

 private:
  fs::path blob_;
  fs::path path_;
};

}  // namespace ebb::detail
