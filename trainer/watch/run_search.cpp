#include "trainer/watch/run_search.h"

#include <algorithm>
#include <cstring>
#include <deque>
#include <set>

#include "core/error.h"

namespace ebb::detail {
namespace {

/// Puts "seed-2" before "seed-10".
bool comes_before(const fs::path& first, const fs::path& second) {
  return strverscmp(first.c_str(), second.c_str()) < 0;
}

std::vector<fs::path> subfolders(const fs::path& folder, std::vector<std::string>& problems) {
  std::vector<fs::path> found;
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; entry != end; entry.increment(error)) {
    std::error_code ignored;
    if (entry->is_directory(ignored) && !entry->path().filename().string().starts_with('.')) {
      found.push_back(entry->path());
    }
  }
  // A live run renames and deletes folders while they are searched.
  if (error && error != std::errc::no_such_file_or_directory) {
    problems.push_back(concat("cannot search ", folder.string(), ": ", error.message()));
  }
  std::ranges::sort(found, comes_before);
  return found;
}

/// Follows links, and visits each folder once. A link, such as "latest", comes after the folders,
/// so that a run that can be reached both ways keeps its own name.
std::vector<fs::path> runs_below(const fs::path& place, std::vector<std::string>& problems) {
  std::vector<fs::path> runs;
  std::set<fs::path> visited;
  for (std::deque<fs::path> pending = {place}; !pending.empty();) {
    const fs::path folder = std::move(pending.front());
    pending.pop_front();
    std::error_code error;
    if (!visited.insert(fs::canonical(folder, error)).second || error) continue;
    require_input(visited.size() <= kMostSearchedFolders, place.string(), " holds more than ",
                  kMostSearchedFolders, " folders; name a folder that is closer to the runs");
    if (is_run_folder(folder)) runs.push_back(folder);
    for (fs::path& child : subfolders(folder, problems)) {
      pending.insert(fs::is_symlink(child, error) ? pending.end() : pending.begin(),
                     std::move(child));
    }
  }
  std::ranges::sort(runs, comes_before);
  return runs;
}

/// A run before it has its name.
struct Candidate {
  fs::path folder;
  fs::path above;  ///< The folder that `name` is relative to.
  fs::path name;
  bool is_named = false;
};

/// Puts the folders above the run in front of its name, until no other run's path ends like it.
std::string distinct_name(const Candidate& run, const std::vector<Candidate>& runs) {
  fs::path name = run.name;
  const auto is_namesake = [&](const Candidate& other) {
    return other.folder != run.folder &&
           (other.above / other.name).string().ends_with("/" + name.string()) &&
           name.string().size() >= other.name.string().size();
  };
  for (fs::path rest = run.above; rest.has_filename() && std::ranges::any_of(runs, is_namesake);
       rest = rest.parent_path()) {
    name = rest.filename() / name;
  }
  return name;
}

/// The runs of one of several places have its name in front of theirs.
std::vector<Candidate> candidates_in(const fs::path& given, bool is_only_place,
                                     std::vector<std::string>& problems) {
  std::error_code error;
  const fs::path place = fs::canonical(given, error);
  if (error) return {};
  require_input(fs::is_directory(place, error), given.string(),
                ": is a file; name the output_dir of a run, or a folder of runs");
  if (is_run_folder(place)) return {{place, place.parent_path(), place.filename(), true}};
  const fs::path above = is_only_place ? place : place.parent_path();
  std::vector<Candidate> found;
  for (const fs::path& run : runs_below(place, problems)) {
    found.push_back({fs::weakly_canonical(run), above, run.lexically_relative(above)});
  }
  return found;
}

}  // namespace

bool is_run_folder(const fs::path& folder) {
  std::error_code ignored;
  return fs::is_regular_file(folder / "metrics.jsonl", ignored);
}

FoundRuns find_runs(const std::vector<fs::path>& places) {
  FoundRuns found;
  std::vector<Candidate> runs;
  for (const fs::path& place : places) {
    const std::vector<Candidate> added = candidates_in(place, places.size() == 1, found.problems);
    if (added.empty()) found.empty_places.push_back(place);
    for (const Candidate& run : added) {
      if (std::ranges::count(runs, run.folder, &Candidate::folder) == 0) runs.push_back(run);
      require_input(runs.size() <= kMostReportedRuns, place.string(), ": a report takes at most ",
                    kMostReportedRuns, " runs; name fewer");
    }
  }
  for (const Candidate& run : runs) {
    found.runs.push_back({run.folder, distinct_name(run, runs), run.is_named});
  }
  return found;
}

}  // namespace ebb::detail
