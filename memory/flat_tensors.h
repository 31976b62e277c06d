#pragma once

#include <optional>
#include <vector>

#include "core/copy_engine.h"
#include "parallel/group.h"

namespace ebb {

/// Where, and in what form, offloaded tensors wait.
struct StoreOptions {
  /// Ranks whose tensors are equal. Each loads 1/d of them, and gathers the rest.
  Group shard_group;
  bool keep_whole = false;  ///< Store all of it nevertheless, not only this rank's slice.
  bool on_device = false;   ///< Store it in device memory, not in pinned host memory.
};

/// Tensors in one device buffer, which can leave for a primary store and come back to the same
/// addresses. Moves are asynchronous, and do nothing when the tensors are there already.
/// With a shard group, all its ranks must call `onload` together.
class FlatTensors {
 public:
  static constexpr int64_t kAlignment = 256;

  /// Packs tensors of one dtype: each becomes a contiguous view. Tied tensors are packed once.
  /// If they are placeholders, the buffer starts released.
  FlatTensors(const std::vector<Tensor>& tensors, CopyEngine& engine, StoreOptions store = {});

  /// Takes charge of a buffer that `views` lie in already. A released one counts as all zeros.
  FlatTensors(std::shared_ptr<Region> buffer, std::vector<Tensor> views, CopyEngine& engine,
              StoreOptions store = {});

  /// The FlatTensors that has charge of a region, or null. Through this the weights of any manager
  /// can be checked, streamed and put on the disk without its cooperation.
  static FlatTensors* of(const Region* buffer);

  ~FlatTensors();
  FlatTensors(const FlatTensors&) = delete;
  FlatTensors& operator=(const FlatTensors&) = delete;

  /// Copies to the store, unless no tensor was written since it was last in step with the store,
  /// and releases the buffer. The event follows the buffer's last use.
  Event offload();

  /// Releases the buffer without copying, so the next `onload` brings what was last stored.
  Event release();

  /// Work that uses the tensors must wait for the event.
  Event onload();

  /// Makes the next `offload` copy, after a write that changed no tensor's version.
  void mark_written() { write_count_in_store_.reset(); }

  bool resident() const { return buffer_->resident(); }
  const Region& buffer() const { return *buffer_; }

  /// The store's bytes, once the copy into them is over. Undefined before the first offload.
  Tensor stored() const;

  /// For working on an offloaded, unsharded buffer piece by piece: the part of the store that
  /// stands for a flat view of the buffer. Read it after `last_move`, and report each write.
  Tensor stored_twin(const Tensor& view);
  const Event& last_move() const { return last_move_; }
  void store_written(const Event& written) { last_move_ = written; }

  /// Takes the store's memory now, not at its first use.
  void allocate_store();

  /// These change the store, and must come before its first use. The first puts it on the copy
  /// engine's disk. With the second, each rank stores and loads all the tensors itself.
  void store_on_disk();
  void store_whole();

  /// The ranks that share the loading of the store.
  int store_shards() const { return options_.shard_group.size(); }

 private:
  Tensor stored_part(const Tensor& whole) const;
  int64_t write_count() const;

  CopyEngine& engine_;
  StoreOptions options_;
  std::vector<Tensor> views_;
  std::shared_ptr<Region> buffer_;
  bool started_released_ = !buffer_->resident();
  bool on_disk_ = false;
  Tensor store_;
  std::optional<int64_t> write_count_in_store_;
  Event last_move_;
};

/// `tensors` in groups that share memory. Tensors that overlap only in part are an error.
std::vector<std::vector<Tensor>> group_tied(const std::vector<Tensor>& tensors);

}  // namespace ebb
