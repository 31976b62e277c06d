#include "model/hub/dataset_globs.h"

#include <fnmatch.h>

#include <algorithm>
#include <span>

#include "core/error.h"

namespace ebb::detail {
namespace {

using Parts = std::vector<std::string>;

Parts parts_of(const std::string& path) {
  std::istringstream text(path);
  Parts parts;
  for (std::string part; std::getline(text, part, '/');) {
    if (!part.empty() && part != ".") parts.push_back(part);
  }
  return parts;
}

/// `**` stands for any number of parts. Only the latest one is ever retried, which is enough.
bool matches(const Parts& glob, const Parts& path) {
  size_t next = 0;
  size_t after_stars = 0;
  size_t retry_at = 0;
  for (size_t part = 0; part < path.size();) {
    if (next < glob.size() && glob[next] == "**") {
      after_stars = ++next;
      retry_at = part;
    } else if (next < glob.size() &&
               fnmatch(glob[next].c_str(), path[part].c_str(), FNM_NOESCAPE) == 0) {
      ++next;
      ++part;
    } else if (after_stars > 0) {
      next = after_stars;
      part = ++retry_at;
    } else {
      return false;
    }
  }
  return next == glob.size();
}

/// How many of the parts are hidden, and how many of the folders start with two underscores.
std::pair<int64_t, int64_t> special_parts(const Parts& path) {
  const auto count = [](std::span<const std::string> parts, const char* prefix) {
    return std::ranges::count_if(parts, [&](const auto& part) { return part.starts_with(prefix); });
  };
  return {count(path, "."), count(std::span(path).first(path.size() - 1), "__")};
}

bool describes_data(const std::string& name) {
  static const std::set<std::string> kNames = {"README.md",          "config.json",
                                               "dataset_dict.json",  "dataset_info.json",
                                               "dataset_infos.json", "dummy_data.zip"};
  return kNames.contains(name);
}

/// The splits of files such as data/test-00000-of-00002.parquet, which `push_to_hub` writes.
std::vector<SplitGlobs> sharded_splits(const std::set<std::string>& files) {
  const std::string numbers = "-[0-9][0-9][0-9][0-9][0-9]-of-[0-9][0-9][0-9][0-9][0-9]*.*";
  std::set<std::string> stems;
  for (const std::string& file : match_glob(files, "data/*" + numbers)) {
    stems.insert(file.substr(0, file.rfind('-', file.rfind("-of-") - 1)));
  }
  std::vector<SplitGlobs> splits;
  splits.reserve(stems.size());
  for (const std::string& stem : stems) {
    splits.push_back({stem.substr(stem.find('/') + 1), {stem + numbers}});
  }
  return splits;
}

/// Each form is a glob in which "@" stands for a word that names a split.
std::vector<SplitGlobs> splits_by_word(const std::set<std::string>& files, const Parts& forms) {
  static const std::vector<std::pair<std::string, Parts>> kWords = {
      {"train", {"train", "training"}},
      {"validation", {"validation", "valid", "dev", "val"}},
      {"test", {"test", "testing", "eval", "evaluation"}}};
  std::vector<SplitGlobs> splits;
  for (const auto& [split, words] : kWords) {
    Parts globs;
    for (const std::string& word : words) {
      for (std::string glob : forms) {
        glob.replace(glob.find('@'), 1, word);
        if (!match_glob(files, glob).empty()) globs.push_back(glob);
      }
    }
    if (!globs.empty()) splits.push_back({split, globs});
  }
  return splits;
}

}  // namespace

std::vector<std::string> match_glob(const std::set<std::string>& files, const std::string& glob) {
  Parts wanted = parts_of(glob);
  if (wanted.empty()) return {};
  if (wanted.back() == "**") wanted.emplace_back("*");
  const std::string fixed = wanted.front().substr(0, wanted.front().find_first_of("*?["));
  std::vector<std::string> found;
  for (auto file = files.lower_bound(fixed); file != files.end() && file->starts_with(fixed);
       ++file) {
    const Parts path = parts_of(*file);
    if (matches(wanted, path) && special_parts(path) == special_parts(wanted) &&
        (!describes_data(path.back()) || path.back() == wanted.back())) {
      found.push_back(*file);
    }
  }
  return found;
}

std::vector<SplitGlobs> guess_splits(const std::set<std::string>& files) {
  const std::string gap = "[-._ 0-9]";
  const Parts in_folder_name = {"**/@/**", concat("**/@", gap, "*/**"), concat("**/*", gap, "@/**"),
                                concat("**/*", gap, "@", gap, "*/**")};
  const Parts in_file_name = {concat("**/@", gap, "*"), concat("**/*", gap, "@", gap, "*")};
  std::vector<SplitGlobs> splits = sharded_splits(files);
  if (splits.empty()) splits = splits_by_word(files, in_folder_name);
  if (splits.empty()) splits = splits_by_word(files, in_file_name);
  if (splits.empty()) splits = {{"train", {"**"}}};
  return splits;
}

}  // namespace ebb::detail
