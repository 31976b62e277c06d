#pragma once

#include <string>
#include <vector>

#include "core/files.h"

namespace ebb::detail {

constexpr size_t kMostReportedRuns = 1000;
constexpr size_t kMostSearchedFolders = 20000;

struct FoundRun {
  fs::path folder;  ///< Canonical.
  std::string name;
  bool is_named = false;  ///< The user named this run, and not a folder above it.

  bool operator==(const FoundRun&) const = default;
};

struct FoundRuns {
  std::vector<FoundRun> runs;
  std::vector<fs::path> empty_places;  ///< The places that hold no run, or do not exist.
  std::vector<std::string> problems;   ///< A message for each folder that could not be searched.

  bool operator==(const FoundRuns&) const = default;
};

bool is_run_folder(const fs::path& folder);

/// Each place is a run, or a folder with runs at any depth below it. Such runs are named by their
/// path in that folder, and come in the order of their names. Hidden folders are not searched.
FoundRuns find_runs(const std::vector<fs::path>& places);

}  // namespace ebb::detail
