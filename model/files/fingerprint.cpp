#include "model/files/fingerprint.h"

#include <algorithm>
#include <set>
#include <vector>

#include "core/crc32c.h"
#include "core/error.h"
#include "core/json.h"
#include "data/model_file.h"
#include "model/files/description_files.h"
#include "model/files/mapped_file.h"
#include "model/files/safetensors_header.h"

namespace ebb::detail {
namespace {

constexpr size_t kLargestReadWhole = size_t{1} << 30;
constexpr size_t kPieceBytes = size_t{16} << 10;
constexpr size_t kTotalPieces = 4096;

/// Continues `sum` over `spans`. Unless they are small enough to be read whole, each gives an equal
/// share of the pieces, and at least its first and its last.
uint32_t sampled_sum(const std::vector<std::string_view>& spans, uint32_t sum) {
  size_t total = 0;
  for (const std::string_view span : spans) total += span.size();
  for (const std::string_view span : spans) {
    const size_t pieces = std::max<size_t>(2, kTotalPieces / spans.size());
    if (total <= kLargestReadWhole || span.size() <= pieces * kPieceBytes) {
      sum = crc32c(span, sum);
      continue;
    }
    for (size_t piece = 0; piece < pieces; ++piece) {
      sum =
          crc32c(span.substr((span.size() - kPieceBytes) * piece / (pieces - 1), kPieceBytes), sum);
    }
  }
  return sum;
}

uint32_t fingerprint_weights(const fs::path& folder) {
  const std::set<std::string> names = fs::exists(folder / kSingleWeights)
                                          ? std::set<std::string>{kSingleWeights}
                                          : read_shard_names(folder);
  std::vector<MappedFile> files;
  std::map<std::string, std::string_view> by_description;
  for (const std::string& name : names) {
    const std::string_view bytes = files.emplace_back(folder / name).bytes();
    for (const SafetensorsEntry& entry : read_safetensors_header(bytes, folder / name)) {
      by_description[concat(entry.name, " ", entry.dtype, Json(entry.shape))] =
          bytes.substr(entry.offset, entry.bytes);
    }
  }
  uint32_t sum = 0;
  std::vector<std::string_view> tensors;
  for (const auto& [description, values] : by_description) {
    sum = crc32c(description, sum);
    tensors.push_back(values);
  }
  return sampled_sum(tensors, sum);
}

/// Saving a config again may change its layout, the order of its keys and its note of where it
/// came from. None of those changes the model.
uint32_t fingerprint_config(const fs::path& file) {
  nlohmann::json sorted = read_json_file(file);
  if (sorted.is_object()) {
    for (const char* key : {"transformers_version", "_name_or_path"}) sorted.erase(key);
  }
  return crc32c(sorted.dump());
}

}  // namespace

std::map<std::string, uint32_t> fingerprint_model(const fs::path& folder, bool with_weights) {
  std::map<std::string, uint32_t> sums;
  for (const std::string name : kModelDescriptionFiles) {
    const fs::path file = model_file(folder, name);
    if (!fs::exists(file)) continue;
    sums[name] = name.ends_with("config.json") ? fingerprint_config(file) : fingerprint_file(file);
  }
  if (with_weights && (fs::exists(folder / kSingleWeights) || fs::exists(folder / kShardIndex))) {
    sums[kWeightsFingerprint] = fingerprint_weights(folder);
  }
  return sums;
}

uint32_t fingerprint_file(const fs::path& file) {
  const MappedFile mapped(file);
  return sampled_sum({mapped.bytes()}, crc32c(concat(mapped.bytes().size())));
}

}  // namespace ebb::detail
