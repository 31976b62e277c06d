#include "trainer/checkpoint/tile_files.h"

#include <set>
#include <sstream>

#include "core/backing_store.h"
#include "core/region.h"
#include "kernels/cuda/compact_state.h"
#include "model/files/weight_names.h"

namespace ebb {
namespace {

/// What is on a GPU passes through the host in pieces of this size.
constexpr int64_t kMostTileElements = 16 << 20;

constexpr int64_t kSnapshotAlignment = 64;

int64_t room_for(const Tensor& values) {
  return round_up(values.numel() * values.element_size(), kSnapshotAlignment);
}

/// Calls `visit` for the pieces of the tiles that this rank writes, with the end of their names.
void for_each_piece(const TileNames& names, const Parameter& home, Range elements,
                    const std::function<void(const std::string&, const Tile&)>& visit) {
  names.for_each_tile(home, elements,
                      [&](const std::string& name, const Slice& slice, const Tile& tile) {
                        if (slice.copies.rank() > 0) return;
                        const int64_t most = divide_up(kMostTileElements, tile.columns.size());
                        for (int64_t row = tile.rows.begin; row < tile.rows.end; row += most) {
                          visit(concat("/", name, " ", row, " ", tile.columns.begin),
                                {tile.rows.intersect({row, row + most}), tile.columns,
                                 tile.offset + (row - tile.rows.begin) * tile.columns.size()});
                        }
                      });
}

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
  for_each_piece(names, home, elements, [&](const std::string& name, const Tile& piece) {
    add_piece(kind + name, piece.in(values));
  });
}

void TileWriter::add_moments(const std::string& role, const TileNames& names, const Parameter& home,
                             Range elements, const detail::StoredMoments& moments) {
  add(role + "/exp_avg", names, home, elements, moments.exp_avg);
  add(role + "/exp_avg_sq", names, home, elements, moments.exp_avg_sq);
  if (!moments.scales.defined()) return;
  for_each_piece(names, home, elements, [&](const std::string& name, const Tile& piece) {
    const detail::StoredMoments part = moments.part(Range{0, piece.numel()}.shifted(piece.offset));
    add_piece(concat(role, "/moment_scales", name, " ", piece.rows.size(), " ",
                     piece.columns.size(), " ", part.phase),
              part.scales.unsqueeze(0));
  });
}

void TileWriter::add_piece(std::string name, const Tensor& values) {
  const Piece::Place place = detail::backing_of(values) ? Piece::Place::kDisk
                             : values.is_cuda() || Region::of(values) != nullptr
                                 ? Piece::Place::kDevice
                                 : Piece::Place::kHostStore;
  pieces_.push_back({std::move(name), values, place});
}

int64_t TileWriter::snapshot_bytes(bool stores) const {
  int64_t bytes = 0;
  for (const Piece& piece : pieces_) bytes += piece.is_copied(stores) ? room_for(piece.values) : 0;
  return bytes;
}

void TileWriter::copy_into(const Tensor& buffer, bool stores) {
  int64_t offset = 0;
  std::optional<at::Device> device;
  for (Piece& piece : pieces_) {
    if (!piece.is_copied(stores)) continue;
    const Tensor& values = piece.values;
    const Tensor copy = buffer.narrow(0, offset, values.numel() * values.element_size())
                            .view(values.scalar_type())
                            .view(values.sizes())
                            .copy_(values, /*non_blocking=*/true);
    offset += room_for(values);
    if (piece.place == Piece::Place::kDevice) device = values.device();
    piece = {piece.name, copy, Piece::Place::kCopy};
  }
  if (device) Stream::current(*device).record().wait();
}

bool TileWriter::reads_stores() const {
  return std::ranges::any_of(pieces_, [](const Piece& piece) {
    return piece.place == Piece::Place::kHostStore || piece.place == Piece::Place::kDisk;
  });
}

FileSum TileWriter::write(const fs::path& file) const {
  std::vector<PromisedTensor> tensors;
  tensors.reserve(pieces_.size());
  for (const Piece& piece : pieces_) {
    tensors.push_back({piece.name, piece.values.sizes().vec(), piece.values.scalar_type(),
                       [&piece] { return detail::in_memory(piece.values); }});
  }
  return write_safetensors(file, tensors);
}

TileReader::TileReader(const fs::path& checkpoint, const Manifest& manifest)
    : checkpoint_(checkpoint), format_(manifest.format) {
  for (const auto& [file, sum] : manifest.files) {
    if (!file.ends_with(".safetensors")) continue;
    for (const auto& [key, values] : read_safetensors(checkpoint / file)) {
      std::string name;
      uint32_t row = 0;
      uint32_t column = 0;
      std::istringstream parts(key);
      require_input(parts >> name >> row >> column && values.dim() == 2,
                    (checkpoint / file).string(), ": '", key, "' is no tile");
      Stored stored{{{row, row + values.size(0)}, {column, column + values.size(1)}}, values};
      if (int64_t rows = 0, columns = 0, phase = 0; parts >> rows >> columns >> phase) {
        stored = {{{row, row + rows}, {column, column + columns}}, values, phase};
      }
      tiles_.emplace(name, stored);
    }
  }
}

Tensor TileReader::Stored::values_of(const Tile& part) const {
  if (!phase) return part.of(values);
  const Tensor places =
      at::arange(part.rows.begin, part.rows.end, at::kLong).unsqueeze(1) * tile.columns.size() +
      at::arange(part.columns.begin, part.columns.end, at::kLong) + *phase;
  return values.take(places.div(cuda::detail::kMomentBlock, "trunc"));
}

void TileReader::read_tile(const std::string& key, const Tile& wanted, const Tensor& values) const {
  int64_t found = 0;
  for (auto [next, end] = tiles_.equal_range(key); next != end; ++next) {
    const Tile& stored = next->second.tile;
    const Tile common{stored.rows.intersect(wanted.rows), stored.columns.intersect(wanted.columns)};
    if (common.numel() == 0) continue;
    const auto within = [&](const Tile& tile) {
      return Tile{common.rows.shifted(-tile.rows.begin),
                  common.columns.shifted(-tile.columns.begin)};
    };
    within(wanted).of(values).copy_(next->second.values_of(within(stored)));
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

void TileReader::read_moments(const std::string& role, const TileNames& names,
                              const Parameter& home, Range elements,
                              const detail::StoredMoments& moments) const {
  if (!moments.scales.defined()) {
    read(role + "/exp_avg", names, home, elements, moments.exp_avg);
    return read(role + "/exp_avg_sq", names, home, elements, moments.exp_avg_sq);
  }
  const auto on_host = [&](const char* kind, at::ScalarType dtype) {
    Tensor values = at::zeros({elements.size()}, dtype);
    read(role + kind, names, home, elements, values);
    return values;
  };
  moments.copy_from(detail::regroup_codes(on_host("/exp_avg", at::kChar),
                                          on_host("/exp_avg_sq", at::kByte),
                                          on_host("/moment_scales", at::kInt), moments.phase));
}

void TileReader::read_whole(const std::string& kind, const std::string& name,
                            const Tensor& whole) const {
  const Tensor matrix = whole.view({whole.size(0), -1});
  read_tile(kind + "/" + name, {{0, matrix.size(0)}, {0, matrix.size(1)}}, matrix);
}

void TileReader::read_weights(const std::string& role, Model& model) const {
  const TileNames names(model);
  for (Parameter& parameter : model.parameters()) parameter.allocate();
  std::set<const Parameter*> quantized;
  for (const StoredTensor& stored : stored_tensors(model)) {
    if (format_ > 1 || stored.any().row_scales == nullptr) continue;
    stored.fill(model.dtype(), [&](const Tile& tile, const Tensor& target) {
      read_tile(concat(role, "/weights/", stored.name), tile, target);
    });
    quantized.insert({stored.any().parameter, stored.any().row_scales});
  }
  for (Parameter& parameter : model.parameters()) {
    if (quantized.contains(&parameter)) continue;
    const Parameter& home = parameter.home();
    const Range all{0, home.weight.numel()};
    if (format_ > 1 && !home.traits.trainable) continue;
    if (format_ > 1 || !home.traits.trainable || home.weight.scalar_type() != at::kBFloat16) {
      read(role + "/weights", names, home, all, home.read().view(-1));
      continue;
    }
    // Format 1 rounded ties to even, which a remainder cannot undo. So these are rounded again.
    for (int64_t begin = 0; begin < all.end; begin += kMostTileElements) {
      const Range piece = all.intersect({begin, begin + kMostTileElements});
      const Tensor main_weights = at::zeros({piece.size()}, at::kFloat);
      read(role + "/main_weights", names, home, piece, main_weights);
      part_of(home.read().view(-1), piece).copy_(detail::split_weights(main_weights).first);
    }
  }
}

}  // namespace ebb
