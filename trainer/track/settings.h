#pragma once

#include <optional>
#include <string>
#include <vector>

namespace ebb::detail {

/// What a job leaves unset comes from the tracker's own environment variables.
struct MlflowSettings {
  std::optional<std::string> url;
  std::optional<std::string> experiment;
  std::optional<std::string> run_name;
};

struct WandbSettings {
  std::optional<std::string> project;
  std::optional<std::string> entity;
  std::optional<std::string> run_name;
  std::optional<std::string> mode;
  std::vector<std::string> interpreter;
};

struct TrackerSettings {
  std::optional<MlflowSettings> mlflow;
  std::optional<WandbSettings> wandb;
};

}  // namespace ebb::detail
