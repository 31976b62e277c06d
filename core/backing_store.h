#pragma once

#include <memory>
#include <optional>

#include "core/device.h"

namespace ebb::detail {

/// Bytes of offloaded state that lie in a file. Any thread may call its methods.
///
/// A buffer starts at a multiple of kBlockBytes and stands for the whole blocks that `bytes`
/// touches, as direct I/O needs. So the first byte is at `bytes.begin % kBlockBytes` in it.
class BackingStore {
 public:
  static constexpr int64_t kBlockBytes = 4096;

  virtual ~BackingStore() = default;

  /// These throw an Error that names the file and the cause.
  virtual void read(Range bytes, char* buffer) const = 0;
  virtual void write(Range bytes, char* buffer) const = 0;
};

/// A byte tensor that stands for the store. It can be sliced and viewed, but has no memory: only
/// `CopyEngine::copy` and `in_memory` reach its values.
Tensor handle_of(std::shared_ptr<const BackingStore> store, int64_t bytes);

struct BackedBytes {
  std::shared_ptr<const BackingStore> store;
  Range bytes;
};

/// What a contiguous view of a handle stands for. It is empty for any other tensor.
std::optional<BackedBytes> backing_of(const Tensor& tensor);

/// The values of a contiguous view of a handle. Any other tensor is returned as it is.
Tensor in_memory(const Tensor& tensor);

}  // namespace ebb::detail
