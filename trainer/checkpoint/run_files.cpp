#include "trainer/checkpoint/run_files.h"

#include <cerrno>
#include <cstdlib>

#include "trainer/checkpoint/manifest.h"

namespace ebb::detail {

fs::path export_step_file(const fs::path& run, const std::string& name) {
  return run / concat(".", name, "-step");
}

std::optional<int64_t> read_step_file(const fs::path& file) {
  if (!fs::exists(file)) return std::nullopt;
  return std::strtoll(read_file(file).c_str(), nullptr, 10);
}

fs::path run_of_checkpoint(const fs::path& checkpoint) {
  const fs::path folder = checkpoint.parent_path();
  return folder.filename() == "checkpoints" ? folder.parent_path() : fs::path();
}

fs::path newest_checkpoint(const fs::path& source) {
  if (fs::exists(source / "manifest.json")) return source;
  const std::vector<int64_t> steps = checkpoint_steps(source);
  require_input(!steps.empty(), source.string(), " is no checkpoint, nor a run that has one");
  return checkpoint_path(source, steps.front());
}

std::optional<fs::path> saved_job_file(const fs::path& run) {
  std::vector<fs::path> folders = {run};
  for (const int64_t step : checkpoint_steps(run)) folders.push_back(checkpoint_path(run, step));
  for (const fs::path& folder : folders) {
    fs::path file = folder / "job.yaml";
    if (fs::is_regular_file(file) && !fs::is_empty(file)) return file;
  }
  return std::nullopt;
}

std::optional<int64_t> current_export_step(const fs::path& run, const std::string& name) {
  if (!fs::is_directory(run / name) || fs::exists(run / "manifest.json")) return std::nullopt;
  const std::vector<int64_t> saved = checkpoint_steps(run);
  const int64_t newest = saved.empty() ? 0 : saved.front();
  if (const auto step = read_step_file(export_step_file(run, name))) {
    return *step >= newest ? step : std::nullopt;
  }
  // Release 0.1 did not record the step. Its export is trusted only where no checkpoint is as new.
  const int64_t finished = read_step_file(run / kFinishedFile).value_or(0);
  return saved.empty() || finished > newest ? std::optional(finished) : std::nullopt;
}

fs::path make_temporary_folder() {
  std::string pattern = fs::temp_directory_path() / "ebb-eval-XXXXXX";
  if (mkdtemp(pattern.data()) == nullptr) throw write_error(pattern, errno);
  return pattern;
}

}  // namespace ebb::detail
