#include "core/dataset_name.h"

#include <algorithm>
#include <set>

#include "core/error.h"
#include "core/hub_names.h"
#include "core/text.h"

namespace ebb::detail {
namespace {

constexpr std::string_view kFilesPrefix = "datasets/";

/// Removes the text before the first of `stops`, and returns it.
std::string take_until(std::string_view& rest, std::string_view stops, size_t from = 0) {
  const std::string_view taken = rest.substr(0, rest.find_first_of(stops, from));
  rest.remove_prefix(taken.size());
  return std::string(taken);
}

bool take(std::string_view& rest, std::string_view prefix) {
  if (!rest.starts_with(prefix)) return false;
  rest.remove_prefix(prefix.size());
  return true;
}

std::string replace_all(std::string text, std::string_view from, std::string_view to) {
  for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
    text.replace(at, from.size(), to);
  }
  return text;
}

/// As in `huggingface_hub`, a slash in a revision is written %2F, except in the hub's own refs.
std::string take_revision(std::string_view& rest) {
  size_t from = 0;
  for (const std::string_view prefix : {"refs/pr/", "refs/convert/"}) {
    if (rest.starts_with(prefix)) from = prefix.size();
  }
  return replace_all(take_until(rest, "/:", from), "%2F", "/");
}

}  // namespace

DatasetName DatasetName::parse(const std::string& text) {
  const auto expect = [&](bool holds) {
    require_input(holds, "'", text, "' is not the name of a data set; write ",
                  "hf://OWNER/NAME[@REVISION][/CONFIG][:SPLIT], as in hf://openai/gsm8k/main:test");
  };
  std::string_view rest = text;
  expect(take(rest, kHubScheme));
  const bool may_name_files = take(rest, kFilesPrefix);
  DatasetName name;
  const size_t slash = rest.find('/');
  expect(slash != std::string_view::npos);
  name.repository = take_until(rest, "@/:", slash + 1);
  if (take(rest, "@")) name.revision = take_revision(rest);
  expect(is_hub_name(name.repository) && is_hub_revision(name.revision));
  if (take(rest, "/") && may_name_files) name.glob = take_until(rest, "");
  name.config = take_until(rest, ":");
  expect(name.config.find('/') == std::string::npos && rest != ":");
  if (take(rest, ":")) name.split = rest;
  return name;
}

std::string DatasetName::text() const {
  return concat(kHubScheme, glob.empty() ? "" : kFilesPrefix, repository,
                revision == "main" ? "" : "@" + replace_all(revision, "/", "%2F"),
                glob.empty() && config.empty() ? "" : "/", glob, config, split.empty() ? "" : ":",
                split);
}

bool is_bare_dataset_name(const std::string& text, const fs::path& base) {
  static const std::set<std::string> kFileExtensions = {
      ".arrow",   ".csv", ".feather", ".gz",   ".gzip", ".json", ".jsonl", ".ndjson",
      ".parquet", ".tsv", ".txt",     ".xlsx", ".zip",  ".zst",  ".zstd"};
  const fs::path repository = text.substr(0, text.find_first_of("@:"));
  std::error_code ignored;
  return std::ranges::count(text, '/') == 1 && repository.has_parent_path() &&
         is_hub_name(repository) && !kFileExtensions.contains(lower_case(repository.extension())) &&
         !fs::exists(fs::symlink_status(base / repository.parent_path(), ignored));
}

}  // namespace ebb::detail
