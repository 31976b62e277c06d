#include "trainer/track/tracked_run.h"

#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <array>
#include <iomanip>
#include <random>

#include "core/crc32c.h"
#include "core/log.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using FlatSettings = std::map<std::string, std::string>;

/// In the order of Trackers::Outcome.
constexpr std::array<std::string_view, 3> kOutcomes = {"finished\n", "stopped\n", "failed\n"};

/// A map without settings is null.
Json to_json(const YAML::Node& node) {
  Json value;
  if (node.IsScalar()) {
    const bool is_quoted = node.Tag() == "!";
    value = rewards::parse_reply(is_quoted ? "" : node.Scalar()).value_or(node.Scalar());
  } else if (node.IsSequence()) {
    for (const YAML::Node& item : node) value.push_back(to_json(item));
  } else if (node.IsMap()) {
    for (const auto& entry : node) {
      Json member = to_json(entry.second);
      if (!member.is_null()) value[entry.first.Scalar()] = std::move(member);
    }
  }
  return value;
}

/// A list of plain values stays one setting.
void flatten(const Json& parent, const std::string& prefix, FlatSettings& flat) {
  for (const auto& [key, value] : parent.items()) {
    if (value.is_object() || (value.is_array() && !value.empty() && value[0].is_structured())) {
      flatten(value, prefix + key + ".", flat);
    } else if (!value.is_null()) {
      flat[prefix + key] = value.is_string() ? value.get<std::string>() : rewards::json_line(value);
    }
  }
}

/// These may change on resume only after a divergence, and then they change the repeated steps.
bool cures_divergence(const std::string& key) {
  return (key.starts_with("models.") && key.find(".optimizer.") != std::string::npos) ||
         key.starts_with("train.loss_scale.");
}

uint32_t checksum(const FlatSettings& settings) {
  return crc32c(rewards::json_line(Json(settings)));
}

std::string random_id() {
  std::random_device source;
  return concat(std::hex, std::setfill('0'), std::setw(8), source(), std::setw(8), source());
}

}  // namespace

TrackedRun::TrackedRun(const fs::path& folder, const std::string& job_yaml, bool is_live)
    : folder_(fs::canonical(folder)),
      is_live_(is_live),
      starts_again_(is_live && fs::is_empty(folder / "metrics.jsonl")),
      settings_(to_json(YAML::Load(job_yaml))) {
  if (settings_.contains("trackers")) settings_.erase("trackers");
  const fs::path parent = folder / "parent.json";
  if (fs::exists(parent)) settings_["parent"] = read_json_file(parent);
  flatten(settings_, "", flat_settings_);
}

bool TrackedRun::may_validate_after(int64_t step) const {
  const bool has_data = std::ranges::any_of(flat_settings_, [](const auto& setting) {
    return setting.first.starts_with("data.") && setting.first.ends_with(".validation");
  });
  const int64_t every = settings_.value(Json::json_pointer("/validation/every"), int64_t{0});
  // A job that counts epochs does not say which step is its last.
  const int64_t last = settings_.value(Json::json_pointer("/train/steps"), step);
  return has_data && (step == last || (every > 0 && step % every == 0));
}

Json TrackedRun::open_state(const std::string& name) const {
  FlatSettings tuning = flat_settings_;
  std::erase_if(tuning, [](const auto& setting) { return !cures_divergence(setting.first); });
  const Json sums = {{"job_crc32c", checksum(flat_settings_)},
                     {"optimizers_crc32c", checksum(tuning)}};

  const fs::path file = trackers_folder() / (name + ".json");
  Json state = fs::exists(file) ? read_json_file(file) : Json::object();
  require_input(state.is_object(), file.string(), ": expected an object");
  const char* deciding = starts_again_ ? "job_crc32c" : "optimizers_crc32c";
  if (state.contains("id") && state[deciding] != sums[deciding]) {
    log::info("trackers.", name, ": steps are repeated with other settings, so a new run begins");
    state = Json::object();
  }
  if (!state.contains("id")) state["id"] = random_id();
  state.update(sums);
  save_state(name, state);
  return state;
}

void TrackedRun::save_state(const std::string& name, const Json& state) const {
  fs::create_directory(trackers_folder());
  write_file(trackers_folder() / (name + ".json"), rewards::json_line(state) + "\n");
}

std::optional<Trackers::Outcome> TrackedRun::saved_outcome() const {
  const fs::path file = trackers_folder() / "outcome";
  if (!fs::exists(file)) return std::nullopt;
  const auto* found = std::ranges::find(kOutcomes, read_file(file));
  if (found == kOutcomes.end()) return std::nullopt;
  return static_cast<Trackers::Outcome>(found - kOutcomes.begin());
}

void TrackedRun::save_outcome(std::optional<Trackers::Outcome> outcome) const {
  const fs::path file = trackers_folder() / "outcome";
  fs::create_directory(trackers_folder());
  if (outcome) return write_file(file, kOutcomes.at(static_cast<size_t>(*outcome)));
  fs::remove(file);
}

}  // namespace ebb::detail
