#include "trainer/run/run_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <thread>

#include "core/log.h"
#include "trainer/checkpoint/best.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/pruning.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/checkpoint/same_job.h"
#include "trainer/watch/step_lines.h"

namespace ebb {
namespace {

constexpr const char* kJob = "job.yaml";
constexpr const char* kMetrics = "metrics.jsonl";
constexpr const char* kSamples = "samples.jsonl";
constexpr const char* kValidationSamples = "validation_samples.jsonl";
constexpr const char* kParent = "parent.json";
constexpr const char* kLock = ".lock";
constexpr const char* kFinished = detail::kFinishedFile;
constexpr const char* kDiverged = ".diverged";

/// A line of the metrics or the samples, and where it starts in its file.
struct PlacedLine {
  uintmax_t offset = 0;
  std::string text;
};

/// The file's last line that belongs to a step up to `last`. Blank and damaged lines belong to
/// none.
std::optional<PlacedLine> last_line_up_to(const fs::path& path, int64_t last) {
  if (!fs::exists(path)) return std::nullopt;
  std::ifstream lines = open_file(path);
  std::optional<PlacedLine> found;
  for (PlacedLine line; std::getline(lines, line.text); line.offset += line.text.size() + 1) {
    const std::optional<int64_t> step = detail::step_of_line(line.text);
    if (step && *step >= 0 && *step <= last) found = line;
  }
  return found;
}

/// Drops the lines of the steps after `last`, which a resumed run repeats.
void cut_after(const fs::path& path, int64_t last) {
  DurableFile file(path, DurableFile::Mode::kAppend);
  const std::optional<PlacedLine> line = last_line_up_to(path, last);
  const uintmax_t kept = line ? line->offset + line->text.size() + 1 : 0;
  if (kept > fs::file_size(path)) file.write("\n");  // An editor has left the last line open.
  fs::resize_file(path, kept);
}

/// The settings that may cure divergence. `moments` is none: it says how a checkpoint holds them.
bool tunes_optimizer(const std::string& key) {
  if (key.ends_with(".moments")) return false;
  return (key.starts_with("models.") && key.find(".optimizer.") != std::string::npos) ||
         key.starts_with("train.loss_scale.");
}

/// The step of the run's exported weights, or 0 if it has none. A copy of a run may lack the hidden
/// file that says so, and the export is then taken to be of the last step of the job `earlier`.
int64_t exported_step(const fs::path& run, const Job& earlier) {
  for (const char* name : {"policy", "adapter"}) {
    if (!fs::exists(run / name)) continue;
    return detail::read_step_file(detail::export_step_file(run, name))
        .value_or(earlier.train.steps);
  }
  return 0;
}

void remove_leftovers(const fs::path& folder) {
  std::error_code absent;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, absent)) {
    if (entry.path().extension() == ".partial" || entry.path().extension() == ".discarded") {
      fs::remove_all(entry);
    }
  }
}

}  // namespace

RunFolder::RunFolder(const Job& job) : job_(job), path_(job.output_dir) {
  if (fs::exists(path_) && !fs::is_directory(path_)) {
    job.record.refuse("output_dir", path_.string() + " is a file");
  }
  inspect();
  if (holds_run()) lock();
}

RunFolder::~RunFolder() {
  if (lock_ >= 0) close(lock_);
}

bool RunFolder::holds_run() const {
  // A job.yaml alone may be the user's own file.
  return detail::saved_job_file(path_) &&
         (fs::exists(path_ / kLock) || fs::exists(path_ / kMetrics) ||
          !checkpoint_steps(path_).empty());
}

/// Whether a run has left weights here, or metrics of steps that did not end in divergence.
bool RunFolder::holds_work() const {
  const std::optional<PlacedLine> last = last_line_up_to(path_ / kMetrics, INT64_MAX);
  return !checkpoint_steps(path_).empty() || fs::exists(path_ / "policy") ||
         fs::exists(path_ / "adapter") ||
         (!fs::exists(path_ / kDiverged) && last && detail::step_of_line(last->text) > 0);
}

void RunFolder::inspect() const {
  if (fs::exists(path_ / kLock) && !holds_work()) return;
  if (holds_run()) return require_continuation();
  for (const char* name :
       {kJob, kMetrics, kSamples, kValidationSamples, kParent, "best", "best.json", "checkpoints",
        "policy", "adapter", "tensorboard", "trackers", "timeline.json", "profile.txt"}) {
    if (!fs::exists(path_ / name)) continue;
    job_.record.refuse("output_dir", concat(path_.string(), " holds ", name,
                                            " already, and no run that can be resumed. Nothing is "
                                            "overwritten: choose another output_dir"));
  }
}

/// Refuses a job that does not continue the folder's run.
void RunFolder::require_continuation() const {
  Job earlier = Job::read(*detail::saved_job_file(path_));
  const bool diverged = fs::exists(path_ / kDiverged);
  if (diverged) {
    for (const auto& [key, value] : job_.record.values) {
      if (tunes_optimizer(key)) earlier.record.values[key] = value;
    }
  }
  require_same_job(job_, earlier);
  if (job_.train.data_epochs && job_.train.steps == 0) return;

  const std::vector<int64_t> saved = checkpoint_steps(path_);
  const int64_t finished =
      finished_steps().value_or(saved.empty() && !diverged ? exported_step(path_, earlier) : 0);
  const int64_t done = std::max(finished, saved.empty() ? 0 : saved.front());
  if (job_.train.steps < done) {
    job_.record.refuse(job_.length_key(),
                       concat(path_.string(), " has come to step ", done, " already"));
  }
  if (saved.empty() && finished > 0 && job_.train.steps > finished) {
    job_.record.refuse(
        job_.length_key(),
        concat(path_.string(), " finished at step ", finished,
               " and has no checkpoint to go on from. Nothing is overwritten: choose another "
               "output_dir",
               fs::exists(path_ / "policy")
                   ? concat(", and to start from this run's result set models.policy.path=",
                            (path_ / "policy").string())
                   : ""));
  }
}

void RunFolder::lock() {
  const int file = open((path_ / kLock).c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666);
  // The ranks of a job that was just killed take a moment to go.
  for (int attempt = 0; file >= 0 && attempt < 20; ++attempt) {
    if (flock(file, LOCK_EX | LOCK_NB) == 0) {
      lock_ = file;
      return;
    }
    if (errno == ENOSYS || errno == ENOLCK || errno == EOPNOTSUPP) {
      log::warning("the file system of ", path_.string(),
                   " has no working locks, so take care to run only one job there at a time");
      lock_ = file;
      return;
    }
    if (errno != EWOULDBLOCK) break;
    std::this_thread::sleep_for(std::chrono::milliseconds(100));
  }
  const int cause = errno;
  if (file >= 0) close(file);
  job_.record.refuse("output_dir", cause == EWOULDBLOCK
                                       ? path_.string() + " is in use by a job that is running"
                                       : concat("cannot lock ", (path_ / kLock).string(), ": ",
                                                std::strerror(cause)));
}

std::optional<int64_t> RunFolder::finished_steps() const {
  return detail::read_step_file(path_ / kFinished);
}

bool RunFolder::is_finished() const {
  return finished_steps() == job_.train.steps &&
         (!job_.train.export_policy ||
          fs::exists(path_ / (job_.policy.lora.merge ? "policy" : "adapter")));
}

void RunFolder::begin(int64_t step) {
  if (lock_ < 0) {
    std::error_code error;
    fs::create_directories(path_, error);
    if (error)
      job_.record.refuse("output_dir",
                         concat("cannot create ", path_.string(), ": ", error.message()));
    lock();
    if (holds_run())
      job_.record.refuse("output_dir",
                         path_.string() + " was taken by another job while this one loaded");
  }
  fs::remove(path_ / kFinished);
  write_file(path_ / kJob, job_.record.yaml);
  fs::remove(path_ / kDiverged);
  if (step == 0) fs::remove(path_ / kParent);
  remove_leftovers(path_ / "checkpoints");
  for (const char* name : {"policy.partial", "adapter.partial"}) fs::remove_all(path_ / name);
  // Those after the step that the run goes on from are damaged. They stay, under another name.
  detail::set_aside_checkpoints(path_, step, ".damaged");
  const int64_t last =
      step > 0 ? step : -1;  // A run that starts again also validates step 0 again.
  cut_after(path_ / kMetrics, last);
  cut_after(path_ / kSamples, last);
  if (fs::exists(path_ / kValidationSamples))
    cut_after(path_ / kValidationSamples, lacks_validation(last) ? last - 1 : last);
}

void RunFolder::set_parent(const Json& description) const {
  write_file(path_ / kParent,
             description.dump(1, ' ', false, Json::error_handler_t::replace) + "\n");
}

void RunFolder::append(const std::string& metrics, const std::string& samples) const {
  DurableFile(path_ / kSamples, DurableFile::Mode::kAppend).write(samples);
  DurableFile(path_ / kMetrics, DurableFile::Mode::kAppend).write(metrics);
}

void RunFolder::append_validation_samples(const std::string& lines) const {
  if (!lines.empty())
    DurableFile(path_ / kValidationSamples, DurableFile::Mode::kAppend).write(lines);
}

bool RunFolder::lacks_validation(int64_t step) const {
  const std::optional<PlacedLine> line = last_line_up_to(path_ / kMetrics, step);
  return line && detail::step_of_line(line->text) == step && Json::accept(line->text) &&
         !parse_json(line->text, kMetrics).contains("val/seconds");
}

void RunFolder::add_to_last_metrics(const Json& values) const {
  const PlacedLine line = last_line_up_to(path_ / kMetrics, INT64_MAX).value();
  Json metrics = parse_json(line.text, kMetrics);
  metrics.update(values);
  write_file(path_ / kMetrics,
             read_file(path_ / kMetrics).substr(0, line.offset) + metrics.dump() + "\n");
  sync();
}

void RunFolder::sync() const {
  for (const char* name : {kJob, kMetrics, kSamples})
    DurableFile(path_ / name, DurableFile::Mode::kAppend).sync();
}

void RunFolder::mark_finished() const {
  sync();
  write_file(path_ / kFinished, concat(job_.train.steps, "\n"));
}

void RunFolder::mark_diverged(int64_t proven) const {
  write_file(path_ / kDiverged, "");
  detail::set_aside_checkpoints(path_, proven, ".diverged");
  detail::mark_best_checkpoint(path_, job_.checkpoint);
}

}  // namespace ebb
