#include "trainer/config/saved_job.h"

#include "core/settings/variables.h"

namespace ebb::detail {
namespace {

bool is_present(const fs::path& path) {
  std::error_code ignored;
  return fs::exists(path, ignored);
}

bool is_in_checkpoint(const fs::path& file) {
  return is_present(file.parent_path() / "manifest.json");
}

bool was_saved_without_escapes(const fs::path& file) {
  const std::string text = read_text_file(file);
  return text.starts_with("output_dir: \"") &&
         text.find("\ncheckpoint:\n  every: ") != std::string::npos;
}

/// A URL or a command is left alone: a user may have put a variable in the place of its secret.
void escape_values(JobNode& node) {
  if (node.key == "url" || node.key == "command") return;
  node.text = escape_variables(node.text);
  for (JobNode& child : node.children) escape_values(child);
}

/// For a glob, this looks for the folder that comes before the first wildcard.
bool leads_somewhere(const std::string& path) {
  const size_t wildcard = path.find_first_of("*?[");
  return is_present(path) || (wildcard != std::string::npos &&
                              is_present(fs::path(path.substr(0, wildcard)).parent_path()));
}

/// A path that is gone is looked for at the same place relative to the run's folder.
void relocate_paths(JobNode& node, const fs::path& old_run, const fs::path& run) {
  if (node.text.starts_with('/') && !leads_somewhere(node.text)) {
    const fs::path moved =
        (run / fs::path(node.text).lexically_relative(old_run)).lexically_normal();
    if (leads_somewhere(moved)) node.text = moved;
  }
  for (JobNode& child : node.children) relocate_paths(child, old_run, run);
}

}  // namespace

bool is_saved_job(const fs::path& file) {
  const fs::path folder = file.parent_path();
  return file.filename() == "job.yaml" && (is_present(folder / "metrics.jsonl") ||
                                           is_present(folder / ".lock") || is_in_checkpoint(file));
}

void restore_saved_job(JobNode& root, const fs::path& file) {
  if (was_saved_without_escapes(file)) escape_values(root);
  const JobNode* output_dir = root.find("output_dir");
  if (output_dir == nullptr || !output_dir->text.starts_with('/')) return;
  const fs::path old_run = output_dir->text;
  const fs::path folder = fs::canonical(fs::absolute(file).parent_path());
  const fs::path run = is_in_checkpoint(file) ? folder.parent_path().parent_path() : folder;
  // A checkpoint that was copied out of its run says nothing about where the run is.
  const bool in_run = !is_in_checkpoint(file) || folder.parent_path().filename() == "checkpoints";
  if (in_run && run != old_run) relocate_paths(root, old_run, run);
}

}  // namespace ebb::detail
