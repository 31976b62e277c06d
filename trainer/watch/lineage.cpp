#include "trainer/watch/lineage.h"

#include <algorithm>

#include "core/error.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/watch/run_settings.h"

namespace ebb::detail {
namespace {

/// Resolves the links in as much of the path as exists.
fs::path resolved(const fs::path& path) {
  std::error_code error;
  const fs::path real = fs::weakly_canonical(path, error);
  const fs::path result = error ? path.lexically_normal() : real;
  return result.has_filename() ? result : result.parent_path();
}

fs::path trained_in(const fs::path& run) { return resolved(recorded_output_dir(run)); }

Fork read_fork(const fs::path& file) {
  Json record = read_json_file(file);
  require_input(record.is_object() && record["step"].is_number_unsigned(), file.string(),
                ": expected an object with a whole number as its \"step\"");
  const auto path_of = [&](const char* key) {
    require_input(record[key].is_string() || record[key].is_null(), file.string(),
                  ": expected a path or null as its \"", key, "\"");
    return record[key].is_null() ? fs::path() : fs::path(record[key].get<std::string>());
  };
  Fork fork{.step = record["step"],
            .changes = record["changes"].is_null() ? Json::object() : record["changes"],
            .checkpoint = path_of("checkpoint"),
            .recorded_parent = path_of("run")};
  require_input(fork.changes.is_object() && std::ranges::all_of(fork.changes, &Json::is_object),
                file.string(), R"(: expected {"KEY": {"from": ..., "to": ...}} as its "changes")");
  if (!fork.recorded_parent.empty()) fork.recorded_parent = resolved(fork.recorded_parent);
  return fork;
}

/// `line` holds the child, last, and the runs that descend from it. None of them is its parent,
/// even if it has taken the parent's place.
std::optional<fs::path> find_parent(const fs::path& recorded, const std::vector<fs::path>& line,
                                    const std::vector<FoundRun>& known) {
  const fs::path& child = line.back();
  fs::path moved_along = resolved(child / recorded.lexically_relative(trained_in(child)));
  const fs::path beside = resolved(child.parent_path() / recorded.filename());
  const auto is_other_run = [&](const fs::path& folder) {
    return std::ranges::count(line, folder) == 0 && is_run_folder(folder) && saved_job_file(folder);
  };
  const auto trained_there = [&](const fs::path& folder) {
    return is_other_run(folder) && trained_in(folder) == recorded;
  };
  for (const fs::path& folder : {moved_along, recorded, beside}) {
    if (trained_there(folder)) return folder;
  }
  // The parent may have been moved or renamed before the fork, which its saved job does not show.
  if (is_other_run(recorded)) return recorded;
  for (const FoundRun& run : known) {
    if (trained_there(run.folder)) return run.folder;
  }
  // A run that is still where it trained has not moved with the child, and only shares a name.
  if (is_other_run(moved_along) && trained_in(moved_along) != moved_along) return moved_along;
  return std::nullopt;
}

}  // namespace

std::vector<Fork> read_lineage(const fs::path& run, const std::vector<FoundRun>& known) {
  std::vector<Fork> forks;
  for (std::vector<fs::path> line = {run}; fs::exists(line.back() / "parent.json");) {
    Fork& fork = forks.emplace_back(read_fork(line.back() / "parent.json"));
    if (!fork.recorded_parent.empty()) fork.parent = find_parent(fork.recorded_parent, line, known);
    if (!fork.parent) break;
    line.push_back(*fork.parent);
  }
  return forks;
}

}  // namespace ebb::detail
