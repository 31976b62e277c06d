#include "trainer/watch/report_page.h"

#include <algorithm>

#include "core/error.h"
#include "core/json.h"
#include "trainer/checkpoint/run_files.h"
#include "trainer/config/job_tree.h"
#include "trainer/watch/curves.h"
#include "trainer/watch/page_template.h"
#include "trainer/watch/samples.h"

namespace ebb {
namespace {

fs::path job_file_of(const fs::path& folder) {
  return detail::saved_job_file(folder).value_or(folder / "job.yaml");
}

void require_run(const fs::path& folder) {
  std::error_code ignored;
  require_input(fs::is_directory(folder, ignored), folder.string(),
                ": no such folder; name the output_dir of a run");
  for (const fs::path& file : {job_file_of(folder), folder / "metrics.jsonl"}) {
    require_input(fs::is_regular_file(file, ignored), folder.string(),
                  ": not the output_dir of a run, since it has no ", file.filename().string());
  }
}

/// The shortest end of the folder's path that no other of `folders` has.
std::string distinct_name(const fs::path& folder, const std::vector<fs::path>& folders) {
  fs::path name = folder.filename();
  const auto is_namesake = [&](const fs::path& other) {
    return other != folder && other.string().ends_with("/" + name.string());
  };
  for (fs::path rest = folder.parent_path();
       rest.has_filename() && std::ranges::any_of(folders, is_namesake);
       rest = rest.parent_path()) {
    name = rest.filename() / name;
  }
  return name;
}

/// Adds every value below `node` under its dotted key.
void add_settings(const JobNode& node, const std::string& prefix, Json& settings) {
  for (const JobNode& child : node.children) {
    if (child.kind == JobNode::Kind::kScalar) settings[prefix + child.key] = child.text;
    add_settings(child, prefix + child.key + ".", settings);
  }
}

Json read_run(const fs::path& folder, const std::string& name) {
  Json settings = Json::object();
  add_settings(read_job_tree(job_file_of(folder), {}), "", settings);
  return {{"name", name},
          {"settings", std::move(settings)},
          {"metrics", read_curves(folder / "metrics.jsonl")},
          {"samples", read_samples(folder / "samples.jsonl")}};
}

/// JSON without a "<", so that nothing in it can end the element that holds it.
std::string inert_json(const Json& value) {
  std::string text;
  for (const char letter : value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    letter == '<' ? text += "\\u003c" : text += letter;
  }
  return text;
}

}  // namespace

std::string report_page(const std::vector<fs::path>& runs) {
  require_input(!runs.empty(), "a report needs at least one run");
  std::vector<fs::path> folders;
  for (const fs::path& run : runs) {
    require_run(run);
    const fs::path folder = fs::canonical(run);
    if (std::ranges::count(folders, folder) == 0) folders.push_back(folder);
  }
  Json data = Json::array();
  for (const fs::path& folder : folders) {
    data.push_back(read_run(folder, distinct_name(folder, folders)));
  }
  constexpr std::string_view kPlaceholder = "{{runs}}";
  std::string page(page_template());
  return page.replace(page.find(kPlaceholder), kPlaceholder.size(), inert_json(data));
}

}  // namespace ebb
