#pragma once

#include <map>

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

class TileWriter {
 public:
  /// `values` are those elements of `home`, or of some state of theirs. They are not copied, and
  /// must stay as they are until `write`. `kind` is such as "policy/weights".
  void add(const std::string& kind, const TileNames& names, const Parameter& home, Range elements,
           const Tensor& values);

  FileSum write(const fs::path& file) const { return write_safetensors(file, tiles_); }

 private:
  std::vector<PromisedTensor> tiles_;
};

class TileReader {
 public:
  /// Maps the files, and reads no values yet.
  TileReader(const fs::path& checkpoint, const Manifest& manifest);

  /// The reverse of `TileWriter::add`. Tiles that the checkpoint does not cover are an InputError.
  void read(const std::string& kind, const TileNames& names, const Parameter& home, Range elements,
            const Tensor& values) const;

  /// Fills one whole tensor of the model, which need have no storage of its own.
  void read_whole(const std::string& kind, const std::string& name, const Tensor& whole) const;

  /// Fills all the weights that this rank holds.
  void read_weights(const std::string& role, Model& model) const;

 private:
  /// `values` is a matrix in the shape of `wanted`.
  void read_tile(const std::string& key, const Tile& wanted, const Tensor& values) const;

  fs::path checkpoint_;
  std::multimap<std::string, std::pair<Tile, Tensor>> tiles_;
};

}  // namespace ebb
