#include "model/files/safetensors_header.h"

#include <algorithm>
#include <climits>
#include <cstring>
#include <map>

#include "core/error.h"
#include "core/json.h"
#include "data/model_file.h"

namespace ebb {
namespace {

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr size_t kMaxDimensions = 16;

bool is_list_of_counts(const Json& entry, const char* key) {
  return entry.contains(key) && entry[key].is_array() &&
         std::ranges::all_of(entry[key], &Json::is_number_unsigned);
}

uint64_t element_bytes(const std::string& dtype, const std::string& origin) {
  static const std::map<std::string, uint64_t> kBytes = {
      {"F64", 8}, {"F32", 4},  {"F16", 2}, {"BF16", 2}, {"I64", 8},    {"I32", 4},
      {"U8", 1},  {"BOOL", 1}, {"I16", 2}, {"I8", 1},   {"F8_E4M3", 1}};
  require_input(kBytes.contains(dtype), origin, " has dtype \"", dtype,
                "\", which is not supported");
  return kBytes.at(dtype);
}

/// Its offset counts from the end of the header, where `data_bytes` follow.
SafetensorsEntry read_entry(const std::string& name, const Json& fields, uint64_t data_bytes,
                            const std::string& origin) {
  require_input(fields.contains("dtype") && fields["dtype"].is_string() &&
                    is_list_of_counts(fields, "shape") &&
                    is_list_of_counts(fields, "data_offsets") && fields["data_offsets"].size() == 2,
                origin, " has no well-formed dtype, shape and data_offsets");
  SafetensorsEntry entry{.name = name, .dtype = fields["dtype"]};
  entry.element_bytes = element_bytes(entry.dtype, origin);
  const auto [begin, end] = fields["data_offsets"].get<std::pair<uint64_t, uint64_t>>();
  require_input(begin <= end && end <= data_bytes, origin,
                " lies outside the file, which may be cut short");
  entry.offset = begin;
  entry.bytes = end - begin;

  // An empty tensor has strides too, which must not overflow.
  auto span = static_cast<int64_t>(entry.element_bytes);
  for (const uint64_t extent : fields["shape"]) {
    require_input(entry.shape.size() < kMaxDimensions &&
                      !__builtin_mul_overflow(span, std::max<uint64_t>(extent, 1), &span),
                  origin, " has an impossible shape");
    entry.shape.push_back(static_cast<int64_t>(extent));
  }
  const uint64_t needed = std::ranges::count(entry.shape, 0) > 0 ? 0 : span;
  require_input(needed == entry.bytes, origin, " has ", entry.bytes, " bytes, but its shape needs ",
                needed);
  return entry;
}

bool is_bare_name(const std::string& name) {
  return !name.empty() && name.size() <= NAME_MAX && name != "." && name != ".." &&
         name.find('/') == std::string::npos && name.find('\0') == std::string::npos;
}

}  // namespace

std::vector<SafetensorsEntry> read_safetensors_header(std::string_view file,
                                                      const std::string& origin) {
  uint64_t header_bytes = 0;
  require_input(file.size() >= sizeof header_bytes, origin, ": too short for a safetensors file");
  std::memcpy(&header_bytes, file.data(), sizeof header_bytes);
  require_input(header_bytes <= file.size() - sizeof header_bytes, origin,
                ": not a safetensors file, or cut short. Is it a Git LFS pointer?");
  require_input(header_bytes <= kMaxHeaderBytes, origin, ": the header is over the limit of ",
                kMaxHeaderBytes, " bytes");
  const Json header = parse_json(file.substr(sizeof header_bytes, header_bytes), origin);
  require_input(header.is_object(), origin, ": the header is not a JSON object");

  const uint64_t data_start = sizeof header_bytes + header_bytes;
  std::vector<SafetensorsEntry> entries;
  for (const auto& [name, fields] : header.items()) {
    if (name == "__metadata__") continue;
    entries.push_back(
        read_entry(name, fields, file.size() - data_start, origin + ": tensor '" + name + "'"));
    entries.back().offset += data_start;
  }
  std::ranges::sort(entries, {}, [](const SafetensorsEntry& entry) {
    return std::pair(entry.offset, entry.bytes);
  });
  uint64_t filled = data_start;
  for (const SafetensorsEntry& entry : entries) {
    require_input(entry.offset == filled, origin, ": tensor '", entry.name,
                  entry.offset < filled ? "' overlaps another" : "' comes after a gap");
    filled += entry.bytes;
  }
  require_input(filled == file.size(), origin, ": ", file.size() - filled,
                " bytes follow the last tensor");
  return entries;
}

std::set<std::string> read_shard_names(const fs::path& folder) {
  const fs::path file = model_file(folder, kShardIndex);
  const Json index = read_json_file(file);
  require_input(index.contains("weight_map") && index["weight_map"].is_object(), file.string(),
                ": expected an object 'weight_map'");
  std::set<std::string> names;
  for (const Json& shard : index["weight_map"]) {
    require_input(shard.is_string() && is_bare_name(shard), file.string(), ": the shard ", shard,
                  " is not the name of a file beside the index");
    names.insert(shard.get<std::string>());
  }
  return names;
}

}  // namespace ebb
