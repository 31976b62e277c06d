#include "trainer/cli/sweep.h"

#include <set>

#include "core/settings/variables.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "parallel/launcher.h"
#include "trainer/cli/failure.h"
#include "trainer/train.h"
#include "trainer/watch/report_page.h"

namespace ebb::detail {
namespace {

constexpr size_t kMostRuns = 1000;

std::string override_of(const std::string& key, const std::string& value) {
  return key + "=" + escape_variables(Json(value).dump());
}

/// "lr=1e-3". The key is whole where its last part would not tell the axes apart.
std::string name_of(const std::vector<SweepAxis>& axes, const std::string& key, std::string value) {
  const auto leaf = [](const std::string& of) { return of.substr(of.rfind('.') + 1); };
  const bool is_unique = std::ranges::count(axes, leaf(key), [&](const SweepAxis& axis) {
                           return leaf(axis.key);
                         }) == 1;
  std::ranges::replace_if(
      value, [](unsigned char c) { return std::isalnum(c) == 0 && c != '.' && c != '-'; }, '_');
  return (is_unique ? leaf(key) : key) + "=" + value;
}

}  // namespace

std::vector<Job> read_jobs(const fs::path& file, const std::vector<std::string>& overrides) {
  Job whole = Job::read(file, overrides);
  if (whole.sweep.empty()) return {std::move(whole)};
  size_t count = 1;
  for (const SweepAxis& axis : whole.sweep) {
    if (std::ranges::any_of(
            overrides, [&](const std::string& each) { return each.starts_with(axis.key + "="); })) {
      whole.record.refuse(axis.key, "the sweep sets it. Change sweep.N.values, or set sweep=null");
    }
    count *= axis.values.size();
    if (count > kMostRuns)
      whole.record.refuse("sweep", concat("it has more than ", kMostRuns, " runs"));
  }
  std::vector<Job> jobs;
  std::set<std::string> taken;
  for (size_t index = 0; index < count; ++index) {
    std::vector<std::string> own = overrides;
    std::vector<std::string> parts;
    size_t stride = count;
    for (const SweepAxis& axis : whole.sweep) {
      stride /= axis.values.size();
      const std::string& value = axis.values[index / stride % axis.values.size()];
      own.push_back(override_of(axis.key, value));
      const fs::path folder = fs::absolute(file).lexically_normal().parent_path();
      parts.push_back(name_of(
          whole.sweep, axis.key,
          value.starts_with('/') ? fs::path(value).lexically_relative(folder).string() : value));
    }
    const std::string name = join(parts, ",");
    if (!taken.insert(name).second)
      whole.record.refuse("sweep", "two of its runs would have the folder " + name);
    own.insert(own.end(), {"sweep=null", override_of("output_dir", whole.output_dir / name)});
    jobs.push_back(with_context(concat(whole.record.locate("sweep"), ": ", name),
                                [&] { return Job::read(file, own); }));
  }
  return jobs;
}

int run_sweep(const std::vector<Job>& jobs, const fs::path& folder, int ranks) {
  require_input(Placement::from_environment().world_size == 1,
                "a sweep starts its own ranks, so use --nproc in place of a launcher");
  const StopSignal signal;
  int status = 0;
  std::vector<std::string> unfinished;
  std::vector<fs::path> runs;
  for (size_t i = 0; i < jobs.size(); ++i) {
    const Job& job = jobs[i];
    int own = kFailure;
    if (!StopSignal::asked()) {
      log::info("run ", i + 1, " of ", jobs.size(), ": ", job.output_dir.string());
      own = launch_ranks(
          ranks, [&](const Placement& placement) { return train(job, placement) ? 0 : kFailure; });
    }
    status = std::max(status, own);
    if (own != 0) unfinished.push_back(job.output_dir.filename());
    if (fs::exists(job.output_dir / "metrics.jsonl")) runs.push_back(job.output_dir);
  }
  if (!runs.empty()) {
    write_file(folder / "report.html", report_page(runs));
    log::info("the sweep's report is ", (folder / "report.html").string());
  }
  if (!unfinished.empty())
    log::error("these runs have not finished: ", join(unfinished, "; "),
               ". The same command goes on with them");
  return status;
}

}  // namespace ebb::detail
