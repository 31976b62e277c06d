#include "trainer/watch/report.h"

#include <algorithm>
#include <ctime>
#include <utility>

#include "core/error.h"
#include "trainer/watch/page_template.h"

namespace ebb::detail {
namespace {

/// JSON without a "<", so that nothing in it can end the element that holds it.
std::string inert_json(const Json& value) {
  std::string text;
  for (const char letter : value.dump(-1, ' ', false, Json::error_handler_t::replace)) {
    letter == '<' ? text += "\\u003c" : text += letter;
  }
  return text;
}

/// Replaces the first `placeholder`.
void fill(std::string& page, std::string_view placeholder, const std::string& text) {
  page.replace(page.find(placeholder), placeholder.size(), text);
}

}  // namespace

Report::Report(std::vector<fs::path> places) : places_(std::move(places)) {
  require_input(!places_.empty(), "a report needs at least one run");
}

bool Report::refresh() {
  const FoundRuns earlier = std::exchange(found_, find_runs(places_));
  // A run's name, its parent and its share of the samples depend on the other runs.
  if (found_.runs != earlier.runs) readings_.clear();
  bool changed = found_ != earlier;
  for (const FoundRun& run : found_.runs) changed |= read_if_changed(run);
  return changed;
}

bool Report::read_if_changed(const FoundRun& run) {
  // Reading the status first means that a run that counts as finished is read to its end.
  Reading now{.status = read_run_status(run.folder), .stamp = run_stamp(run.folder)};
  Reading& kept = readings_[run.folder];
  if (now.status == kept.status && now.stamp == kept.stamp) return false;
  try {
    now.json = inert_json(read_run_data(run, now.status, found_.runs));
  } catch (const InputError& error) {
    now.problem = error.what();
  } catch (const fs::filesystem_error& error) {
    now.problem = error.what();
  }
  kept = std::move(now);
  return true;
}

void Report::require_runs() const {
  for (const fs::path& place : found_.empty_places) {
    std::error_code ignored;
    require_input(fs::is_directory(place, ignored), place.string(),
                  ": no such folder; name the output_dir of a run, or a folder of runs");
    throw InputError(place.string(),
                     ": not the output_dir of a run, since it has no metrics.jsonl, and no folder "
                     "in it has one");
  }
  const bool none_read = std::ranges::all_of(
      readings_, [](const auto& reading) { return reading.second.json.empty(); });
  for (const FoundRun& run : found_.runs) {
    const Reading& reading = readings_.at(run.folder);
    if (reading.json.empty() && (run.is_named || none_read)) throw InputError(reading.problem);
  }
}

std::vector<std::string> Report::problems() const {
  std::vector<std::string> problems = found_.problems;
  for (const FoundRun& run : found_.runs) {
    const Reading& reading = readings_.at(run.folder);
    if (reading.json.empty()) problems.push_back(run.name + " is left out: " + reading.problem);
  }
  for (const fs::path& place : found_.empty_places) {
    problems.push_back(place.string() + " holds no run yet");
  }
  return problems;
}

int64_t Report::unfinished_runs() const {
  return std::ranges::count_if(readings_, [](const auto& reading) {
    const RunStatus status = reading.second.status;
    return status != RunStatus::kFinished && status != RunStatus::kDiverged;
  });
}

std::string Report::page(std::optional<double> reload_seconds) const {
  std::string runs;
  for (const FoundRun& run : found_.runs) {
    const std::string& json = readings_.at(run.folder).json;
    if (!json.empty()) runs += (runs.empty() ? "" : ",") + json;
  }
  Json about = {{"problems", problems()}};
  if (reload_seconds) {
    about["live"] = {{"reload_seconds", *reload_seconds}, {"written", std::time(nullptr)}};
  }
  // The later placeholder is filled first, so that no text of a run is taken for one.
  std::string page(page_template());
  fill(page, "{{about}}", inert_json(about));
  fill(page, "{{runs}}", "[" + runs + "]");
  return page;
}

}  // namespace ebb::detail
