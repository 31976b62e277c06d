#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/options.h"
#include "core/arithmetic.h"
#include "core/settings/section.h"
#include "data/datasets/data_rule.h"
#include "episodes/settings.h"
#include "rewards/settings.h"
#include "roles/role_spec.h"
#include "roles/settings.h"
#include "trainer/config/job_tree.h"

/// A job's settings. docs/jobs.md describes each.
namespace ebb {
namespace detail {
struct TrackerSettings;
}

/// An entry of `data.sources`.
struct DataSourceJob {
  std::string key = "data";  ///< The section that has its keys.
  std::string name;
  std::optional<double> weight;
  std::vector<fs::path> train;
  std::vector<fs::path> validation;
  ColumnKeys keys;
  PromptFormat format;
  std::optional<std::string> source_key;
};

struct DataJob {
  /// The entries of `sources`, or else the section's own files as one source without a name.
  std::vector<DataSourceJob> all_sources() const {
    if (!sources.empty()) return sources;
    return {{.train = train,
             .validation = validation,
             .keys = keys,
             .format = format,
             .source_key = source_key}};
  }
  bool has_validation() const {
    return !validation.empty() || std::ranges::any_of(sources, [](const DataSourceJob& source) {
      return !source.validation.empty();
    });
  }

  std::vector<fs::path> train;
  std::vector<fs::path> validation;
  ColumnKeys keys;
  PromptFormat format;
  std::optional<int64_t> max_tokens;
  std::optional<int64_t> max_prompt_tokens;
  Overlong overlong = Overlong::kRefuse;
  bool shuffle = true;
  std::optional<int64_t> random_prompt_tokens;  ///< For benchmarks, in place of a file.
  enum class BadLabels { kRefuse, kDrop } bad_labels = BadLabels::kRefuse;
  bool cache = true;       ///< Large data sets are kept tokenized on disk.
  fs::path chat_template;  ///< If it is set, this file replaces the policy's chat template.
  std::optional<std::string> source_key;
  std::vector<DataSourceJob> sources;
};

struct CheckpointJob {
  int64_t every = 0;    ///< In steps. 0 is never.
  double minutes = 30;  ///< The longest time between two. 0 is no limit.
  bool final = true;
  int64_t keep = 2;
  std::optional<std::string> best_metric;
  enum class BestMode { kAuto, kMax, kMin } best_mode = BestMode::kAuto;
  fs::path resume_from;  ///< Another run, or one of its checkpoints.
};

/// An entry of `sweep`.
struct SweepAxis {
  std::string key;
  std::vector<std::string> values;
};

struct Job {
  fs::path output_dir;
  int64_t seed = 0;
  std::string device = "auto";
  AlgorithmOptions algorithm;
  TrainedModelJob policy{.rate = {.peak = 1e-6}};
  ModelJob reference;
  TrainedModelJob critic{.rate = {.peak = 1e-5}};
  std::vector<RewardJob> rewards;
  DataJob data;
  RolloutJob rollout;
  TrainJob train;
  ValidationJob validation;
  MemoryJob memory;
  ParallelJob parallel;
  CheckpointJob checkpoint;

  JobRecord record;

  /// The sections of `models` for the further roles that a registered algorithm declares.
  std::map<std::string, TrainedModelJob> other_models;

  /// Set by `ebb eval`: nothing is trained. A model that is named takes the policy's place.
  bool evaluates = false;
  std::string evaluated_model;
  std::optional<std::string> evaluated_revision;
  fs::path evaluated_adapter;

  EpisodeJob episodes;
  std::shared_ptr<const detail::TrackerSettings> trackers;  ///< It is null if none is on.

  /// The command line runs one job for each combination of these. `train` ignores them.
  std::vector<SweepAxis> sweep;

  /// The sequences of one step. A pair is two.
  int64_t samples_per_step() const {
    if (algorithm.is_rl()) return rollout.samples_per_step();
    return train.examples_per_step * (algorithm.examples() == ExampleKind::kPreferences ? 2 : 1);
  }
  /// The training examples that one step takes.
  int64_t examples_per_step() const {
    return algorithm.is_rl() ? rollout.prompts_per_step : train.examples_per_step;
  }
  /// The key that sets the length of the run.
  const char* length_key() const { return train.data_epochs ? "train.data_epochs" : "train.steps"; }
  int64_t minibatches() const {
    return divide_up(samples_per_step(), train.minibatch_samples.value_or(samples_per_step()));
  }
  bool has_critic() const { return algorithm.has_critic() && !evaluates; }
  bool has_reference() const {
    if (algorithm.registered) {
      return std::ranges::any_of(algorithm.registered->roles, [&](const RoleSpec& role) {
        return role.name == kReferenceRole && !(evaluates && role.training_only);
      });
    }
    if (!algorithm.is_rl()) return algorithm.name == Algorithm::kDpo;
    return !evaluates && (algorithm.kl_coef > 0 || !reference.path.empty());
  }
  /// The reference is then the policy with its adapters off.
  bool reference_is_policy() const {
    return has_reference() && policy.lora.rank > 0 && policy.adapter.empty() &&
           reference.path.empty() && !evaluates;
  }

  /// The section `models.<role>`.
  const ModelJob& model(const std::string& role) const;
  ModelJob& model(const std::string& role) {
    return const_cast<ModelJob&>(std::as_const(*this).model(role));
  }
  /// The same for a role that is trained.
  const TrainedModelJob& trained_model(const std::string& role) const;
  TrainedModelJob& trained_model(const std::string& role) {
    return const_cast<TrainedModelJob&>(std::as_const(*this).trained_model(role));
  }

  /// An InputError names the file, line and key at fault.
  static Job read(const fs::path& file, const std::vector<std::string>& overrides = {});

  /// Applies the rules that span several settings.
  void check() const;
};

}  // namespace ebb
