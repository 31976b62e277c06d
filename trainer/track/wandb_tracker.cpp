// W&B takes each step once, in order, so every connection logs the run from its start. Online,
// W&B's client leaves out the steps that the server has. An offline run cannot be continued, and a
// kill loses the end of its file, so a connection records a new one and removes the one before it.
#include "trainer/track/wandb_tracker.h"

#include <array>

#include "core/secrets.h"
#include "core/text.h"
#include "trainer/track/wandb_worker.h"

namespace ebb::detail {
namespace {

/// In the order of Trackers::Outcome. W&B's client gives a run 255 after Ctrl-C.
constexpr std::array kExitCodes = {0, 255, 1};

Json or_null(const std::optional<std::string>& text) { return text ? Json(*text) : Json(); }

class WandbTracker final : public Tracker {
 public:
  WandbTracker(const WandbSettings& settings, const TrackedRun& run, std::stop_token cancellation)
      : run_(run),
        state_(run.open_state("wandb")),
        worker_(settings.interpreter, std::move(cancellation)) {
    const Json given = {{"project", or_null(settings.project)},
                        {"entity", or_null(settings.entity)},
                        {"name", or_null(settings.run_name)},
                        {"mode", or_null(settings.mode)}};
    const Json defaults = {{"project", "ebb"},
                           {"name", run.folder().filename().string()},
                           {"id", state_.at("id")},
                           {"dir", run.trackers_folder().string()}};
    const Json opened = worker_.ask({{"kind", "wandb"},
                                     {"settings",
                                      {{"given", given},
                                       {"defaults", defaults},
                                       {"config", run.settings()},
                                       {"live", run.is_live()}}}});
    location_ = opened.at("location");
    is_offline_ = opened.at("offline");
    if (is_offline_) replace_offline_folder(location_);
  }

  std::string location() const override { return location_; }

  void send(const std::vector<StepMetrics>& steps) override {
    std::vector<StepMetrics> ready = steps;
    if (held_ && held_->step < ready.front().step) ready.insert(ready.begin(), *held_);
    held_.reset();
    if (may_gain_validation(ready.back())) {
      held_ = std::move(ready.back());
      ready.pop_back();
    }
    log(ready);
  }

  void end(Trackers::Outcome outcome) override {
    if (held_ && (is_offline_ || outcome == Trackers::Outcome::kFinished)) log({*held_});
    worker_.ask({{"exit_code", kExitCodes.at(static_cast<size_t>(outcome))}});
  }

 private:
  /// A resumed run adds a validation that was interrupted to its last line.
  bool may_gain_validation(const StepMetrics& last) const {
    return !last.values.contains("val/seconds") && run_.may_validate_after(last.step);
  }

  void log(const std::vector<StepMetrics>& steps) {
    Json rows = Json::array();
    for (const auto& [step, values] : steps) {
      if (step < next_step_) continue;
      rows.push_back({{"step", step}, {"values", values}});
      next_step_ = step + 1;
    }
    if (!rows.empty()) worker_.ask({{"rows", rows}});
  }

  /// Only the folder's name is saved, so that a copy of a run leaves the original's folder alone.
  void replace_offline_folder(const fs::path& folder) {
    const fs::path earlier = fs::path(state_.value("offline_folder", "")).filename();
    if (earlier.string().starts_with("offline-run-") && earlier != folder.filename()) {
      fs::remove_all(folder.parent_path() / earlier);
    }
    state_["offline_folder"] = folder.filename().string();
    run_.save_state("wandb", state_);
  }

  const TrackedRun& run_;
  Json state_;
  WandbWorker worker_;
  std::string location_;
  int64_t next_step_ = 0;
  bool is_offline_ = false;
  std::optional<StepMetrics> held_;
};

}  // namespace

std::unique_ptr<Tracker> connect_to_wandb(const WandbSettings& settings, const TrackedRun& run,
                                          std::stop_token cancellation) {
  if (const auto key = environment_variable("WANDB_API_KEY")) {
    register_secret(*key, "${WANDB_API_KEY}");
  }
  return std::make_unique<WandbTracker>(settings, run, std::move(cancellation));
}

}  // namespace ebb::detail
