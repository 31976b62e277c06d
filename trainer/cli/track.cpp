#include "trainer/cli/track.h"

#include <sys/file.h>

#include <cerrno>
#include <cstdio>

#include "core/secrets.h"
#include "core/settings/section.h"
#include "core/terminal_text.h"
#include "core/text.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/config/job_tree.h"
#include "trainer/track/tracker.h"

namespace ebb::detail {
namespace {

using Outcome = Trackers::Outcome;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

/// Keeps jobs out of the folder, because two senders could each send the same step.
File lock_run(const fs::path& folder) {
  File file(std::fopen((folder / ".lock").c_str(), "r+e"), std::fclose);
  const bool is_taken =
      file && flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK;
  require_input(!is_taken, folder.string(),
                " is in use by a job that is running. ebb track sends a run that has ended");
  return file;
}

/// The rest of the job is not read, so its models, data and secrets need not be on this machine.
std::shared_ptr<const TrackerSettings> read_settings(const fs::path& job,
                                                     const std::vector<std::string>& overrides) {
  for (const std::string& assignment : overrides) {
    require_input(assignment.starts_with("trackers.") || assignment.starts_with("trackers="),
                  "ebb track sets only keys under trackers, and got ",
                  assignment.substr(0, assignment.find('=')));
  }
  JobNode root = read_job_tree(job, overrides);
  std::erase_if(root.children, [](const JobNode& child) { return child.key != "trackers"; });
  std::shared_ptr<const TrackerSettings> settings;
  Section::read_root(root, [&](Section& in) { settings = read_trackers(in); }).require_secrets();
  require_input(settings != nullptr, job.string(),
                " has no tracker. Name one, as in trackers.mlflow.url=http://localhost:5000 or "
                "trackers.wandb.project=NAME");
  return settings;
}

Outcome outcome_of(const TrackedRun& run) {
  if (fs::exists(run.folder() / kFinishedFile)) return Outcome::kFinished;
  if (fs::exists(run.folder() / ".diverged")) return Outcome::kFailed;
  return run.saved_outcome() == Outcome::kFailed ? Outcome::kFailed : Outcome::kStopped;
}

std::string send_run(const TrackerKind& kind, const TrackedRun& run) {
  const std::unique_ptr<Tracker> tracker = kind.connect(run, {});
  MetricsReader reader(run.folder());
  catch_up(*tracker, reader, {});
  tracker->end(outcome_of(run));
  return tracker->location();
}

}  // namespace

void track_run(const fs::path& folder, const std::vector<std::string>& overrides,
               std::ostream& out) {
  std::error_code ignored;
  const bool has_metrics = fs::is_regular_file(folder / "metrics.jsonl", ignored);
  const std::optional<fs::path> job = has_metrics ? saved_job_file(folder) : std::nullopt;
  require_input(job.has_value(), folder.string(),
                ": not the output_dir of a run, which has job.yaml and metrics.jsonl");
  const std::shared_ptr<const TrackerSettings> settings = read_settings(*job, overrides);
  const File lock = lock_run(folder);
  const TrackedRun run(folder, read_text_file(*job), /*is_live=*/false);

  std::vector<std::string> failures;
  bool is_bad_input = true;
  for (const TrackerKind& kind : tracker_kinds(*settings)) {
    try {
      out << escape_control_characters(redact_secrets(send_run(kind, run))) << '\n';
    } catch (const std::exception& error) {
      failures.push_back(concat(kind.key, ": ", error.what()));
      is_bad_input &= dynamic_cast<const InputError*>(&error) != nullptr;
    }
  }
  if (failures.empty()) return;
  require_input(!is_bad_input, join(failures, "\n"));
  throw Error(join(failures, "\n"));
}

}  // namespace ebb::detail
