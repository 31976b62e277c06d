#include "trainer/watch/run_settings.h"

#include <yaml-cpp/yaml.h>

#include "core/error.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/config/job_tree.h"

namespace ebb::detail {
namespace {

void add_settings(const JobNode& node, const std::string& prefix, JsonMembers& settings) {
  for (const JobNode& child : node.children) {
    if (child.kind == JobNode::Kind::kScalar) settings.emplace_back(prefix + child.key, child.text);
    add_settings(child, prefix + child.key + ".", settings);
  }
}

fs::path job_file_of(const fs::path& run) {
  const std::optional<fs::path> file = saved_job_file(run);
  require_input(file.has_value(), run.string(),
                ": not the output_dir of a run, since it has no job.yaml");
  return *file;
}

}  // namespace

Json read_run_settings(const fs::path& run) {
  JsonMembers settings;
  add_settings(read_job_tree(job_file_of(run), {}), "", settings);
  return make_json_object(std::move(settings));
}

fs::path recorded_output_dir(const fs::path& run) {
  const fs::path file = job_file_of(run);
  read_job_tree(file, {});  // It refuses bad YAML with a message, and yaml-cpp alone does not.
  return YAML::Load(read_text_file(file))["output_dir"].as<std::string>(run.string());
}

}  // namespace ebb::detail
