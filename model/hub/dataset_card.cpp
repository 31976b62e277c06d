#include "model/hub/dataset_card.h"

#include <yaml-cpp/yaml.h>

#include <set>

#include "core/error.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr int64_t kMaxCardBytes = int64_t{16} << 20;

/// The YAML between the two lines of "---" that open a card. Empty if it has none.
std::string front_matter(const std::string& card) {
  std::istringstream lines(card);
  lines >> std::ws;
  std::string yaml;
  for (std::string line; std::getline(lines, line); yaml += '\n') {
    const bool is_fence = line.substr(0, line.find_last_not_of(" \t\r") + 1) == "---";
    if (yaml.empty() && !is_fence) break;
    if (!yaml.empty() && is_fence) return yaml;
    if (!is_fence) yaml += line;
  }
  return "";
}

class ConfigReader {
 public:
  DatasetConfig read(const YAML::Node& entry) {
    // A table's separator is found from the table itself.
    static const std::set<std::string> kUnderstood = {"config_name", "data_dir",  "data_files",
                                                      "default",     "delimiter", "description",
                                                      "sep",         "version"};
    require_input(entry.IsMap() && entry["config_name"], "a config has no config_name");
    DatasetConfig config{.name = text(entry["config_name"])};
    config.is_default = entry["default"].as<bool>(false);
    if (is_set(entry["data_dir"])) config.data_dir = text(entry["data_dir"]);
    if (is_set(entry["data_files"])) config.splits = splits(entry["data_files"]);
    for (const auto& option : entry) {
      const std::string key = text(option.first);
      if (!kUnderstood.contains(key)) config.unapplied_options.push_back(key);
    }
    return config;
  }

  static bool is_set(const YAML::Node& node) { return node && !node.IsNull(); }

 private:
  /// Aliases can make a small card stand for an endless one, so all that is read is counted.
  std::string text(const YAML::Node& node) {
    require_input(node.IsScalar(), "line ", node.Mark().line + 1, ": expected a single value");
    bytes_ += std::ssize(node.Scalar()) + static_cast<int64_t>(sizeof(std::string));
    require_input(bytes_ <= kMaxCardBytes, "its configs are over the limit of ",
                  format_bytes(kMaxCardBytes));
    return node.Scalar();
  }

  std::vector<std::string> globs(const YAML::Node& node) {
    if (!node.IsSequence()) return {text(node)};
    std::vector<std::string> all;
    for (const YAML::Node& item : node) all.push_back(text(item));
    return all;
  }

  std::vector<SplitGlobs> splits(const YAML::Node& data_files) {
    const bool names_splits =
        data_files.IsSequence() && data_files.size() > 0 && data_files[0].IsMap();
    if (!names_splits) return {{"train", globs(data_files)}};
    std::vector<SplitGlobs> all;
    for (const YAML::Node& item : data_files) {
      require_input(item.IsMap() && item["split"] && item["path"], "line ", item.Mark().line + 1,
                    ": an entry of data_files needs a split and a path");
      all.push_back({text(item["split"]), globs(item["path"])});
    }
    return all;
  }

  int64_t bytes_ = 0;
};

std::vector<DatasetConfig> configs_in(const fs::path& file) {
  if (!fs::exists(file)) return {};
  require_input(static_cast<int64_t>(fs::file_size(file)) <= kMaxCardBytes, "is over the limit of ",
                format_bytes(kMaxCardBytes));
  const std::string text = read_text_file(file);
  std::vector<DatasetConfig> configs;
  try {
    const YAML::Node root = YAML::Load(file.filename() == kDatasetCard ? front_matter(text) : text);
    if (!root.IsMap() || !ConfigReader::is_set(root["configs"])) return {};
    require_input(root["configs"].IsSequence(), "configs is not a list");
    ConfigReader reader;
    for (const YAML::Node& entry : root["configs"]) configs.push_back(reader.read(entry));
  } catch (const YAML::Exception& error) {
    throw InputError("line ", error.mark.line + 1, ": bad YAML: ", error.msg);
  }
  return configs;
}

}  // namespace

std::vector<DatasetConfig> read_dataset_configs(const fs::path& snapshot) {
  for (const char* name : {kDatasetYaml, kDatasetCard}) {
    auto configs = with_context(name, [&] { return configs_in(snapshot / name); });
    if (!configs.empty()) return configs;
  }
  return {DatasetConfig()};
}

}  // namespace ebb::detail
