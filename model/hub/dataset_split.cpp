#include "model/hub/dataset_split.h"

#include <algorithm>
#include <array>
#include <map>
#include <utility>

#include "core/error.h"
#include "core/text.h"
#include "data/records/records.h"
#include "data/records/saved_dataset.h"
#include "model/hub/dataset_globs.h"

namespace ebb::detail {
namespace {

using Names = std::vector<std::string>;

struct Format {
  std::string_view extension;
  std::string_view family;  ///< Empty if Ebb cannot read it.
};

/// Of two formats with equally many files, the earlier wins.
constexpr auto kFormats = std::to_array<Format>({
    {".parquet", "Parquet"},
    {".arrow", "Arrow"},
    {".jsonl", "JSON"},
    {".json", "JSON"},
    {".csv", "CSV"},
    {".zip", ""},
    {".xml", ""},
    {".txt", ""},
    {".tsv", "CSV"},
    {".tar", ""},
    {".ndjson", "JSON"},
});

/// Null for a file that holds no records, such as a script or a picture.
const Format* format_of(const std::string& file) {
  for (fs::path name = fs::path(file).filename(); name.has_extension(); name = name.stem()) {
    const auto* found =
        std::ranges::find(kFormats, lower_case(name.extension()), &Format::extension);
    if (found != kFormats.end()) return found;
  }
  return nullptr;
}

std::string listed(Names names) {
  constexpr size_t kMaxListed = 100;
  if (names.size() <= kMaxListed) return join(names);
  const size_t rest = names.size() - kMaxListed;
  names.resize(kMaxListed);
  return concat(join(names), " and ", rest, " more");
}

void refuse_script(const DatasetName& name, const std::set<std::string>& files) {
  const std::string script = fs::path(name.repository).filename().string() + ".py";
  require_input(!files.contains(script), "the data set is made by a script, ", script,
                ", which Ebb does not run. Name its files, or the hub's conversion of it, as in ",
                "hf://datasets/", name.repository, "@refs/convert/parquet/CONFIG/SPLIT/*.parquet");
}

const DatasetConfig& choose_config(const std::vector<DatasetConfig>& configs, DatasetName name) {
  Names names;
  std::vector<const DatasetConfig*> fitting;
  for (const DatasetConfig& config : configs) {
    names.push_back(config.name);
    const bool is_default = configs.size() == 1 || config.name == "default" || config.is_default;
    if (name.config.empty() ? is_default : config.name == name.config) fitting.push_back(&config);
  }
  const auto is_last = [&](const DatasetConfig* one) { return one->name == fitting.back()->name; };
  // A config that is declared twice counts as it is declared last.
  if (!fitting.empty() && std::ranges::all_of(fitting, is_last)) return *fitting.back();
  const std::string wanted = std::exchange(name.config, names.front());
  throw InputError(wanted.empty() ? "the data set has no single default config"
                                  : "the data set has no config '" + wanted + "'",
                   ". Its configs are ", listed(names), "; name one, as in ", name.text());
}

SplitGlobs choose_globs(const std::vector<SplitGlobs>& splits, DatasetName name,
                        const std::string& default_split) {
  Names names(splits.size());
  std::ranges::transform(splits, names.begin(), &SplitGlobs::split);
  const std::string wanted = name.split.empty()
                                 ? default_split_of(names, default_split).value_or(default_split)
                                 : name.split;
  const auto found = std::ranges::find(splits, wanted, &SplitGlobs::split);
  name.split = names.front();
  require_input(found != splits.end(), "the data set has no split '", wanted, "'. Its splits are ",
                listed(names), "; name one, as in ", name.text());
  return *found;
}

/// The paths below `folder`, relative to it. `folder` is empty or ends with a slash.
std::set<std::string> files_below(const std::set<std::string>& files, const std::string& folder) {
  std::set<std::string> below;
  for (const std::string& file : files) {
    if (file.starts_with(folder)) below.insert(below.end(), file.substr(folder.size()));
  }
  return below;
}

std::string as_folder(const std::string& data_dir) {
  const std::string folder = (fs::path(data_dir) / "").lexically_normal();
  return folder == "." ? "" : folder;
}

Names data_files(const std::set<std::string>& files, const Names& globs) {
  Names found;
  for (const std::string& glob : globs) {
    const Names matched = match_glob(files, glob);
    require_input(!matched.empty() || glob.find_first_of("*?[") != std::string::npos,
                  "its card names the file '", glob, "', which the repository lacks");
    std::ranges::copy_if(matched, std::back_inserter(found), format_of);
  }
  require_input(!found.empty(), "no JSON Lines, JSON, CSV, Parquet or Arrow file matches ",
                listed(globs));
  return found;
}

/// Where only the names decide, a split is in the format that most of its files have. A file that
/// two guessed globs match is read once.
void keep_commonest_format(DatasetSplit& split) {
  std::set<std::string> seen;
  std::erase_if(split.files, [&](const std::string& file) { return !seen.insert(file).second; });
  std::map<const Format*, int64_t> counts;
  for (const std::string& file : split.files) ++counts[format_of(file)];
  const Format* commonest =
      std::ranges::max_element(counts, {}, [](const auto& count) { return count.second; })->first;
  Names others;
  std::erase_if(split.files, [&](const std::string& file) {
    if (format_of(file)->family == commonest->family) return false;
    others.push_back(file);
    return true;
  });
  if (others.empty()) return;
  split.warnings.push_back(concat("the split is taken to be its ", commonest->extension,
                                  " files, which leaves out ", listed(others)));
}

/// Refuses a file before it is downloaded, which may take long.
void require_readable(const std::string& file) {
  const Format* format = format_of(file);
  require_input(!format->family.empty() && lower_case_extension(file) == format->extension,
                "the split holds ", file, ", which Ebb cannot read; load it with datasets, call ",
                "save_to_disk, and give that folder");
}

}  // namespace

DatasetSplit choose_split(const DatasetName& name, const std::string& default_split,
                          const std::set<std::string>& files, const fs::path& snapshot) {
  DatasetSplit split{.name = name};
  if (!name.glob.empty()) {
    split.files = files.contains(name.glob) ? Names{name.glob} : match_glob(files, name.glob);
    require_input(!split.files.empty(), "no file of the data set matches. A config is named ",
                  "without datasets/, as in hf://", name.repository, "/CONFIG:SPLIT");
    return split;
  }
  refuse_script(name, files);
  const std::vector<DatasetConfig> configs = read_dataset_configs(snapshot);
  const DatasetConfig& config = choose_config(configs, name);
  if (configs.size() > 1) split.name.config = config.name;

  const std::string folder = as_folder(config.data_dir);
  const std::set<std::string> below = files_below(files, folder);
  const bool guessed = config.splits.empty();
  const SplitGlobs chosen =
      choose_globs(guessed ? guess_splits(below) : config.splits, name, default_split);
  split.name.split = chosen.split;
  split.files = data_files(below, chosen.globs);
  for (std::string& file : split.files) file.insert(0, folder);
  if (guessed) keep_commonest_format(split);
  std::ranges::for_each(split.files, require_readable);
  if (!config.unapplied_options.empty()) {
    split.warnings.push_back("the files are read as they are, without these options of the card: " +
                             listed(config.unapplied_options));
  }
  return split;
}

}  // namespace ebb::detail
