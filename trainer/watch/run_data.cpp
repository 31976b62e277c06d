#include "trainer/watch/run_data.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>

#include "core/error.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/watch/curves.h"
#include "trainer/watch/lineage.h"
#include "trainer/watch/run_settings.h"
#include "trainer/watch/samples.h"

namespace ebb::detail {
namespace {

constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kSamples = "samples.jsonl";
constexpr const char* kValidationSamples = "validation_samples.jsonl";
constexpr const char* kBest = "best.json";

/// The runs of a page share this many steps of samples, so that a sweep's page stays small.
constexpr int64_t kSampleStepsPerPage = 200;
constexpr int64_t kFewestSampleSteps = 4;

/// A job that starts during this test waits for the lock, and does not fail.
bool is_locked(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) return false;
  const bool locked = flock(descriptor, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  close(descriptor);
  return locked;
}

Json read_best(const fs::path& file) {
  if (!fs::exists(file)) return nullptr;
  Json best = read_json_file(file);
  require_input(best.is_object() && best["step"].is_number_integer() && best["metric"].is_string(),
                file.string(), R"(: expected an object with a "step", a "metric" and a "value")");
  return {{"step", best["step"]}, {"metric", best["metric"]}, {"value", best["value"]}};
}

Json fork_data(const Fork& fork, const std::vector<FoundRun>& runs) {
  Json data = {{"step", fork.step},
               {"changes", fork.changes},
               {"checkpoint", fork.checkpoint.string()},
               {"recorded", fork.recorded_parent.string()},
               {"parent", fork.parent.value_or(fork.recorded_parent).filename().string()}};
  if (!fork.parent) return data;
  const auto listed = std::ranges::find(runs, *fork.parent, &FoundRun::folder);
  if (listed != runs.end()) data["parent"] = listed->name;
  data["folder"] = fork.parent->string();
  data["metrics"] = read_curves(*fork.parent / kMetrics, fork.step);
  return data;
}

/// The file `name` of the run's ancestors, the oldest first, and then the run's own.
std::vector<SampleFile> sample_files(const fs::path& run, const std::vector<Fork>& forks,
                                     const char* name) {
  std::vector<SampleFile> files = {{run / name}};
  for (const Fork& fork : forks) {
    if (!fork.parent) break;
    files.push_back({*fork.parent / name, std::min(fork.step, files.back().last_step)});
  }
  std::ranges::reverse(files);
  return files;
}

const char* status_name(RunStatus status) {
  constexpr std::array kNames = {"running", "unfinished", "finished", "diverged"};
  return kNames.at(static_cast<size_t>(status));
}

}  // namespace

RunStatus read_run_status(const fs::path& run) {
  std::error_code ignored;
  if (fs::exists(run / kFinishedFile, ignored)) return RunStatus::kFinished;
  if (is_locked(run / ".lock")) return RunStatus::kRunning;
  if (fs::exists(run / ".diverged", ignored)) return RunStatus::kDiverged;
  // A copy of a run may lack the hidden files. Only a finished run exports its weights.
  const bool exported = fs::exists(run / "policy", ignored) || fs::exists(run / "adapter", ignored);
  return exported && !fs::exists(run / ".lock", ignored) ? RunStatus::kFinished
                                                         : RunStatus::kUnfinished;
}

std::string run_stamp(const fs::path& run) {
  std::string stamp;
  for (const char* name :
       {"job.yaml", "parent.json", kMetrics, kSamples, kValidationSamples, kBest}) {
    std::error_code absent;
    stamp += concat(fs::file_size(run / name, absent), "@",
                    fs::last_write_time(run / name, absent).time_since_epoch().count(), " ");
  }
  return stamp;
}

Json read_run_data(const FoundRun& run, RunStatus status, const std::vector<FoundRun>& runs) {
  Json data = {{"name", run.name},
               {"status", status_name(status)},
               {"settings", read_run_settings(run.folder)},
               {"metrics", read_curves(run.folder / kMetrics)}};
  const std::vector<Fork> forks = read_lineage(run.folder, runs);
  const int64_t steps = std::clamp<int64_t>(kSampleStepsPerPage / std::ssize(runs),
                                            kFewestSampleSteps, kMostSampleSteps);
  data["samples"] = read_joined_samples(sample_files(run.folder, forks, kSamples), steps);
  data["validation_samples"] =
      read_joined_samples(sample_files(run.folder, forks, kValidationSamples), steps);
  data["best"] = read_best(run.folder / kBest);
  data["forks"] = Json::array();
  for (const Fork& fork : forks) data["forks"].push_back(fork_data(fork, runs));
  return data;
}

}  // namespace ebb::detail
