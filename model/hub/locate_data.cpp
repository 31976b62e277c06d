#include "model/hub/locate_data.h"

#include "core/error.h"
#include "data/records/records.h"
#include "data/records/saved_dataset.h"
#include "model/hub/hub_dataset.h"

namespace ebb::detail {
namespace {

std::vector<fs::path> find_local(const fs::path& pattern) {
  try {
    return find_data_files({pattern});
  } catch (const InputError& error) {
    if (pattern.has_extension() || pattern.empty()) throw;
    throw InputError(error.what(),
                     "; a data set on the hub is written hf://OWNER/NAME[/CONFIG][:SPLIT]");
  }
}

}  // namespace

std::vector<fs::path> locate_data(const std::vector<fs::path>& given,
                                  const std::string& default_split) {
  std::vector<fs::path> files;
  const auto add = [&](const std::vector<fs::path>& more) {
    files.insert(files.end(), more.begin(), more.end());
  };
  for (const fs::path& entry : given) {
    if (entry.native().starts_with(kHubScheme)) {
      add(locate_hub_dataset(DatasetName::parse(entry), default_split).files);
      continue;
    }
    for (const fs::path& path : find_local(entry)) {
      add(is_saved_dataset(path) ? saved_dataset_files(path, default_split) : std::vector{path});
    }
  }
  return files;
}

}  // namespace ebb::detail
