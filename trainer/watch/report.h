#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/watch/run_data.h"
#include "trainer/watch/run_search.h"

namespace ebb::detail {

/// The runs in some places, as they were when last read, and the page about them.
class Report {
 public:
  explicit Report(std::vector<fs::path> places);

  /// Searches the places, and reads the runs that are new or have changed. A run that cannot be
  /// read is left out, and the page says why. Returns whether the page has changed.
  bool refresh();

  /// Throws an InputError if a place gave no run that could be read.
  void require_runs() const;

  /// Messages about all that the page leaves out.
  std::vector<std::string> problems() const;

  const FoundRuns& found() const { return found_; }

  /// The number of runs that have neither finished nor diverged.
  int64_t unfinished_runs() const;

  /// With `reload_seconds`, the page loads itself again that often.
  std::string page(std::optional<double> reload_seconds = std::nullopt) const;

 private:
  struct Reading {
    RunStatus status = RunStatus::kUnfinished;
    std::string stamp;
    std::string json;  ///< Empty if the run could not be read.
    std::string problem;
  };

  bool read_if_changed(const FoundRun& run);

  std::vector<fs::path> places_;
  FoundRuns found_;
  std::map<fs::path, Reading> readings_;
};

}  // namespace ebb::detail
