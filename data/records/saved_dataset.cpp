#include "data/records/saved_dataset.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "core/log.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr const char* kSplitsFile = "dataset_dict.json";
constexpr const char* kShardsFile = "state.json";

bool holds(const fs::path& folder, const char* name) {
  std::error_code ignored;
  return fs::is_regular_file(folder / name, ignored);
}

/// The names in the list `key` of `file`. With `field`, each item is an object that holds its name.
std::vector<std::string> listed_names(const fs::path& file, const char* key,
                                      const char* field = nullptr) {
  const Json all = read_json_file(file);
  require_input(all.contains(key) && all.at(key).is_array(), file.string(), ": has no list '", key,
                "', which save_to_disk writes");
  require_input(all.value("_indices_data_files", Json()).empty(), file.string(),
                ": an early version of datasets saved it; load it and save it again");
  std::vector<std::string> names;
  for (const Json& item : all.at(key)) {
    const Json& name = field != nullptr && item.contains(field) ? item.at(field) : item;
    const std::string text = name.is_string() ? name.get<std::string>() : "";
    require_input(!text.empty() && text != ".." && text.find('/') == std::string::npos,
                  file.string(), ": ", name.dump(), " in '", key, "' is not a name in its folder");
    names.push_back(text);
  }
  return names;
}

std::vector<fs::path> shards_in(const fs::path& folder) {
  std::vector<fs::path> shards;
  for (const std::string& name : listed_names(folder / kShardsFile, "_data_files", "filename")) {
    require_input(holds(folder, name.c_str()), folder.string(), ": lacks ", name, ", which its ",
                  kShardsFile, " lists");
    shards.push_back(folder / name);
  }
  require_input(!shards.empty(), folder.string(), ": the data set has no records");
  return shards;
}

}  // namespace

std::optional<std::string> default_split_of(const std::vector<std::string>& splits,
                                            const std::string& wanted) {
  if (std::ranges::count(splits, wanted) > 0) return wanted;
  if (wanted == "validation" && std::ranges::count(splits, "test") > 0) return "test";
  return std::nullopt;
}

bool is_saved_dataset(const fs::path& folder) {
  return holds(folder, kSplitsFile) ||
         (holds(folder, kShardsFile) && holds(folder, "dataset_info.json"));
}

std::vector<fs::path> saved_dataset_files(const fs::path& folder,
                                          const std::string& default_split) {
  if (holds(folder, kShardsFile)) return shards_in(folder);
  const std::vector<std::string> splits = listed_names(folder / kSplitsFile, "splits");
  require_input(!splits.empty(), folder.string(), ": the data set has no splits");
  const auto split = default_split_of(splits, default_split);
  require_input(split.has_value(), folder.string(), ": has no split '", default_split,
                "'. Its splits are ", join(splits), "; name the folder of one, as in ",
                (folder / splits.back()).string());
  log::info(folder.string(), ": taking the split '", *split, "'");
  return shards_in(folder / *split);
}

}  // namespace ebb::detail
