#pragma once

#include <map>

#include "kernels/compact_state.h"
#include "model/files/safetensors.h"
#include "model/model.h"
#include "trainer/checkpoint/manifest.h"

/// A checkpoint's tensors: each rank's safetensors file holds tiles, under names that say which
/// tensor of the whole model each is of, and where in it. So any layout can read any other's.
namespace ebb {

/// A model's slices by parameter, and the names of their tensors.
class TileNames {
 public:
  explicit TileNames(const Model& model);

  /// Calls `visit` for each tile in some elements of a parameter, or of its shard.
  void for_each_tile(
      const Parameter& home, Range elements,
      const std::function<void(const std::string& name, const Slice&, const Tile&)>& visit) const;

 private:
  std::map<const Parameter*, std::vector<std::pair<std::string, const Slice*>>> by_home_;
};

namespace detail {

/// The end of the kind under which main weights in this form are stored.
inline const char* main_weights_kind(const Tensor& stored) {
  return stored.scalar_type() == at::kShort ? "/weight_remainders" : "/main_weights";
}

}  // namespace detail

class TileWriter {
 public:
  /// `values` are those elements of `home`, or of some state of theirs. They are not copied, and
  /// must stay as they are until `write`. `kind` is such as "policy/weights".
  void add(const std::string& kind, const TileNames& names, const Parameter& home, Range elements,
           const Tensor& values);

  /// The same for moments in any form. `role` is such as "policy".
  void add_moments(const std::string& role, const TileNames& names, const Parameter& home,
                   Range elements, const detail::StoredMoments& moments);

  /// The room that `copy_into` takes for the tiles on the device, and with `stores` also for those
  /// in the host store.
  int64_t snapshot_bytes(bool stores) const;

  /// Replaces those tiles by copies in `buffer`, which is pinned if the device is a GPU.
  void copy_into(const Tensor& buffer, bool stores);

  /// Whether any tile is still in the host store or on the disk, where the next step changes it.
  bool reads_stores() const;

  FileSum write(const fs::path& file) const;

 private:
  struct Piece {
    enum class Place { kDevice, kHostStore, kDisk, kCopy };

    bool is_copied(bool stores) const {
      return place == Place::kDevice || (stores && place == Place::kHostStore);
    }

    std::string name;
    Tensor values;
    Place place;
  };

  void add_piece(std::string name, const Tensor& values);

  std::vector<Piece> pieces_;
};

class TileReader {
 public:
  /// Maps the files, and reads no values yet.
  TileReader(const fs::path& checkpoint, const Manifest& manifest);

  /// The reverse of `TileWriter::add`. Tiles that the checkpoint does not cover are an InputError.
  void read(const std::string& kind, const TileNames& names, const Parameter& home, Range elements,
            const Tensor& values) const;

  /// The reverse of `TileWriter::add_moments`, for moments of the form that was written.
  void read_moments(const std::string& role, const TileNames& names, const Parameter& home,
                    Range elements, const detail::StoredMoments& moments) const;

  bool holds(const std::string& kind, const std::string& name) const {
    return tiles_.contains(kind + "/" + name);
  }

  /// Fills one whole tensor of the model, which need have no storage of its own.
  void read_whole(const std::string& kind, const std::string& name, const Tensor& whole) const;

  /// Fills all the weights that this rank holds and the checkpoint has.
  void read_weights(const std::string& role, Model& model) const;

 private:
  struct Stored {
    Tile tile;
    Tensor values;
    std::optional<int64_t> phase;  ///< It is set for scales, which stand for blocks of the tile.

    /// One value for each element of a part of the tile.
    Tensor values_of(const Tile& part) const;
  };

  /// `values` is a matrix in the shape of `wanted`.
  void read_tile(const std::string& key, const Tile& wanted, const Tensor& values) const;

  fs::path checkpoint_;
  int64_t format_;
  std::multimap<std::string, Stored> tiles_;
};

}  // namespace ebb
