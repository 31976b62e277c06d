// MLflow keeps every point that it is sent, also a second one for the same step. Two rules make
// each step appear once. A point is sent only if its step is after the newest that the server has
// for its metric. And a batch is saved before it is sent, because the server may still store a
// request whose sender has timed out or been killed: the next connection sends the very same points
// again, and MLflow's database ignores exact repeats.
#include "trainer/track/mlflow_tracker.h"

#include <array>
#include <chrono>
#include <utility>

#include "core/text.h"
#include "trainer/track/mlflow_client.h"
#include "trainer/track/mlflow_names.h"

namespace ebb::detail {
namespace {

constexpr size_t kMetricsPerBatch = 1000;
/// A batch may have 100, but also at most 1 MB, and JSON can spell a character in six bytes.
constexpr size_t kParametersPerBatch = 25;
constexpr const char* kIdTag = "ebb.id";

/// In the order of Trackers::Outcome.
constexpr std::array kStatuses = {"FINISHED", "KILLED", "FAILED"};

int64_t milliseconds_now() {
  return std::chrono::system_clock::now().time_since_epoch() / std::chrono::milliseconds(1);
}

Json entry(const std::string& key, const std::string& value) {
  return {{"key", key}, {"value", value}};
}

/// MLflow leaves out a list that is empty.
Json list_of(const Json& run, const char* kind) {
  return run.value("data", Json::object()).value(kind, Json::array());
}

std::map<std::string, std::string> texts_of(const Json& run, const char* kind) {
  std::map<std::string, std::string> texts;
  for (const Json& each : list_of(run, kind)) texts[each.at("key")] = each.value("value", "");
  return texts;
}

/// Protobuf's JSON may spell a 64-bit number as a string.
int64_t step_of(const Json& point) {
  const Json step = point.value("step", Json(0));
  return step.is_string() ? std::stoll(step.get<std::string>()) : step.get<int64_t>();
}

class MlflowTracker final : public Tracker {
 public:
  MlflowTracker(const MlflowSettings& settings, const TrackedRun& run, std::stop_token cancellation)
      : run_(run),
        state_(run.open_state("mlflow")),
        client_(mlflow_url(settings), std::move(cancellation)) {
    experiment_id_ = open_experiment(settings.experiment.value_or(
        environment_variable("MLFLOW_EXPERIMENT_NAME").value_or("ebb")));
    const Json found = open_run(settings.run_name.value_or(run.folder().filename().string()));
    run_id_ = found.at("info").at("run_id");
    Json update = {{"run_id", run_id_}};
    if (run.is_live()) update["status"] = "RUNNING";
    if (settings.run_name) update["run_name"] = *settings.run_name;
    if (update.size() > 1) client_.post("runs/update", update);
    send_settings(found);
    for (const Json& point : list_of(found, "metrics")) newest_[point.at("key")] = step_of(point);
    repeat_last_batch();
  }

  std::string location() const override {
    return concat(client_.address(), "/#/experiments/", experiment_id_, "/runs/", run_id_);
  }

  void send(const std::vector<StepMetrics>& steps) override {
    const int64_t now = milliseconds_now();
    for (const auto& [step, values] : steps) {
      for (const auto& [name, value] : values.items()) {
        std::string key = mlflow_key(name);
        if (key != name && values.contains(key)) key = mlflow_key_with_checksum(name);
        add({{"key", key}, {"value", value}, {"timestamp", now}, {"step", step}});
      }
    }
    flush();
  }

  void end(Trackers::Outcome outcome) override {
    client_.post("runs/update", {{"run_id", run_id_},
                                 {"status", kStatuses.at(static_cast<size_t>(outcome))},
                                 {"end_time", milliseconds_now()}});
    state_.erase("last_batch");
    run_.save_state("mlflow", state_);
  }

 private:
  std::string open_experiment(const std::string& name) {
    const auto look_up = [&]() -> std::string {
      const Json reply = client_.get("experiments/get-by-name", "experiment_name", name);
      return reply.at("experiment").at("experiment_id");
    };
    try {
      return look_up();
    } catch (const MlflowError& error) {
      if (error.code() != "RESOURCE_DOES_NOT_EXIST") throw;
    }
    try {
      client_.post("experiments/create", {{"name", name}});
    } catch (const MlflowError& error) {
      if (error.code() != "RESOURCE_ALREADY_EXISTS") throw;  // Another run of a sweep was first.
    }
    return look_up();
  }

  /// The run is found by a tag, because the reply that gave its id may never have arrived.
  Json open_run(const std::string& name) {
    const std::string id = state_.at("id");
    const Json runs =
        client_
            .post("runs/search", {{"experiment_ids", Json::array({experiment_id_})},
                                  {"filter", concat("tags.`", kIdTag, "` = '", id, "'")}})
            .value("runs", Json::array());
    for (const Json& run : runs) {
      if (run.at("info").at("run_id") == state_["run_id"]) return run;
    }
    if (!runs.empty()) return runs.front();
    const Json tags = Json::array({entry(kIdTag, id), entry("mlflow.source.name", "ebb")});
    const Json request = {{"experiment_id", experiment_id_},
                          {"run_name", name},
                          {"start_time", milliseconds_now()},
                          {"tags", tags}};
    return client_.post("runs/create", request).at("run");
  }

  /// MLflow refuses to change a parameter, so a setting that a resume has changed becomes a tag.
  void send_settings(const Json& found) {
    const auto parameters = texts_of(found, "params");
    const auto tags = texts_of(found, "tags");
    std::vector<Json> added;
    std::vector<Json> changed;
    for (const auto& [name, text] : run_.flat_settings()) {
      const std::string key = mlflow_key(name);
      const std::string tag = mlflow_key("ebb.changed." + name);
      const std::string value = mlflow_value(text);
      if (!parameters.contains(key)) {
        added.push_back(entry(key, value));
      } else if (value != (tags.contains(tag) ? tags.at(tag) : parameters.at(key))) {
        changed.push_back(entry(tag, value));
      }
    }
    send_texts("params", added);
    send_texts("tags", changed);
  }

  void send_texts(const char* kind, const std::vector<Json>& entries) {
    Json batch = Json::array();
    for (const Json& each : entries) {
      batch.push_back(each);
      if (batch.size() < kParametersPerBatch && &each != &entries.back()) continue;
      client_.post("runs/log-batch", {{"run_id", run_id_}, {kind, batch}});
      batch.clear();
    }
  }

  void repeat_last_batch() {
    if (state_["run_id"] != run_id_) {
      state_["run_id"] = run_id_;
      state_.erase("last_batch");
      run_.save_state("mlflow", state_);
    }
    for (const Json& point : state_.value("last_batch", Json::array())) add(point);
    flush();
  }

  void add(Json point) {
    const int64_t step = step_of(point);
    const auto [newest, is_first] = newest_.try_emplace(point.at("key"), step);
    if (!is_first && step <= newest->second) return;
    newest->second = step;
    batch_.push_back(std::move(point));
    if (batch_.size() == kMetricsPerBatch) flush();
  }

  void flush() {
    if (batch_.empty()) return;
    state_["last_batch"] = std::exchange(batch_, Json::array());
    run_.save_state("mlflow", state_);
    client_.post("runs/log-batch", {{"run_id", run_id_}, {"metrics", state_["last_batch"]}});
  }

  const TrackedRun& run_;
  Json state_;
  MlflowClient client_;
  std::string experiment_id_;
  std::string run_id_;
  std::map<std::string, int64_t>
      newest_;  ///< Each metric's newest step, on the server or in batch_.
  Json batch_ = Json::array();
};

}  // namespace

std::unique_ptr<Tracker> connect_to_mlflow(const MlflowSettings& settings, const TrackedRun& run,
                                           std::stop_token cancellation) {
  return std::make_unique<MlflowTracker>(settings, run, std::move(cancellation));
}

}  // namespace ebb::detail
