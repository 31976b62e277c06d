#pragma once

#include <map>
#include <optional>

#include "core/json.h"
#include "trainer/track/trackers.h"

namespace ebb::detail {

/// What the trackers know of a run, and the files that they keep in its folder `trackers`.
class TrackedRun {
 public:
  /// `job_yaml` is the job as the run saves it, in which secrets are the names of their variables.
  TrackedRun(const fs::path& folder, const std::string& job_yaml, bool is_live);

  const fs::path& folder() const { return folder_; }
  fs::path trackers_folder() const { return folder_ / "trackers"; }
  bool is_live() const { return is_live_; }

  /// The job without its nulls and its trackers, and with the run's parent.json as `parent`.
  const Json& settings() const { return settings_; }

  /// The same settings as text, by dotted key.
  const std::map<std::string, std::string>& flat_settings() const { return flat_settings_; }

  /// Whether the job may validate after `step`.
  bool may_validate_after(int64_t step) const;

  /// What the tracker `name` has saved, which always has an `id` for its run. The state is new if
  /// the steps that the tracker has may differ from those of this job, as after a divergence.
  Json open_state(const std::string& name) const;
  void save_state(const std::string& name, const Json& state) const;

  /// How the newest attempt ended, if it had trackers and was not killed.
  std::optional<Trackers::Outcome> saved_outcome() const;
  void save_outcome(std::optional<Trackers::Outcome> outcome) const;

 private:
  fs::path folder_;
  bool is_live_;
  bool starts_again_;  ///< Whether the run kept no step of an earlier attempt.
  Json settings_;
  std::map<std::string, std::string> flat_settings_;
};

}  // namespace ebb::detail
