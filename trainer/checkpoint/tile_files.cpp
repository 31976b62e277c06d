#include "trainer/checkpoint/tile_files.h"

#include <sstream>

#include "model/files/weight_names.h"

namespace ebb {
namespace {

/// What is on a GPU passes through the host in pieces of this size.
constexpr int64_t kMostTileElements = 16 << 20;

}  // namespace

TileNames::TileNames(const Model& model) {
  for (const StoredTensor& stored : stored_tensors(model)) {
    for (const Slice* slice : stored.slices)
      by_home_[&slice->parameter->home()].emplace_back(stored.name, slice);
  }
}

void TileNames::for_each_tile(
    const Parameter& home, Range elements,
    const std::function<void(const std::string&, const Slice&, const Tile&)>& visit) const {
  if (home.traits.derived) return;
  for (const auto& [name, slice] : by_home_.at(&home)) {
    for (const Tile& tile : slice->tiles_in(elements.shifted(slice->parameter->shard_begin))) {
      visit(name, *slice, tile);
    }
  }
}

void TileWriter::add(const std::string& kind, const TileNames& names, const Parameter& home,
                     Range elements, const Tensor& values) {
  names.for_each_tile(
      home, elements, [&](const std::string& name, const Slice& slice, const Tile& tile) {
        if (slice.copies.rank() > 0) return;
        int64_t row = tile.rows.begin;
        for (const Tensor& piece :
             tile.in(values).split(divide_up(kMostTileElements, tile.columns.size()))) {
          tiles_.push_back({concat(kind, "/", name, " ", row, " ", tile.columns.begin),
                            piece.sizes().vec(), piece.scalar_type(), [piece] { return piece; }});
          row += piece.size(0);
        }
      });
}

TileReader::TileReader(const fs::path& checkpoint, const Manifest& manifest)
    : checkpoint_(checkpoint) {
  for (const auto& [file, sum] : manifest.files) {
    if (!file.ends_with(".safetensors")) continue;
    for (const auto& [key, values] : read_safetensors(checkpoint / file)) {
      std::string name;
      uint32_t row = 0;
      uint32_t column = 0;
      std::istringstream parts(key);
      require_input(parts >> name >> row >> column && values.dim() == 2,
                    (checkpoint / file).string(), ": '", key, "' is no tile");
      tiles_.emplace(
          name,
          std::pair(Tile{{row, row + values.size(0)}, {column, column + values.size(1)}}, values));
    }
  }
}

void TileReader::read_tile(const std::string& key, const Tile& wanted, const Tensor& values) const {
  int64_t found = 0;
  for (auto [next, end] = tiles_.equal_range(key); next != end; ++next) {
    const auto& [stored, matrix] = next->second;
    const Tile common{stored.rows.intersect(wanted.rows), stored.columns.intersect(wanted.columns)};
    if (common.numel() == 0) continue;
    const auto within = [&](const Tile& tile) {
      return Tile{common.rows.shifted(-tile.rows.begin),
                  common.columns.shifted(-tile.columns.begin)};
    };
    within(wanted).of(values).copy_(within(stored).of(matrix));
    found += common.numel();
  }
  require_input(found == wanted.numel(), checkpoint_.string(), " does not hold ", key,
                " in the shape that the model has now");
}

void TileReader::read(const std::string& kind, const TileNames& names, const Parameter& home,
                      Range elements, const Tensor& values) const {
  names.for_each_tile(home, elements,
                      [&](const std::string& name, const Slice&, const Tile& wanted) {
                        read_tile(kind + "/" + name, wanted, wanted.in(values));
                      });
}

void TileReader::read_whole(const std::string& kind, const std::string& name,
                            const Tensor& whole) const {
  const Tensor matrix = whole.view({whole.size(0), -1});
  read_tile(kind + "/" + name, {{0, matrix.size(0)}, {0, matrix.size(1)}}, matrix);
}

void TileReader::read_weights(const std::string& role, Model& model) const {
  const TileNames names(model);
  for (Parameter& parameter : model.parameters()) {
    parameter.allocate();
    const Parameter& home = parameter.home();
    read(role + "/weights", names, home, {0, home.weight.numel()}, home.read().view(-1));
  }
}

}  // namespace ebb
