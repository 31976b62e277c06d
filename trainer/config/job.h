#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "data/prompts.h"
#include "memory/state.h"
#include "model/recompute.h"
#include "optim/optimizer_options.h"
#include "optim/schedule.h"
#include "trainer/config/section.h"
#include "trainer/rl/options.h"

/// A job's settings. docs/jobs.md describes each.
namespace ebb {

struct ModelJob {
  enum class Init { kPretrained, kRandom };

  std::string path_key;  ///< The setting that gave `path`, for messages.
  std::string path;      ///< Empty for a role that starts from the policy.
  Init init = Init::kPretrained;
  bool generated_tokenizer = false;
  std::map<State, bool> offloads;  ///< The switches that were given.
};

struct TrainedModelJob : ModelJob {
  RateSchedule rate;
  OptimizerOptions optimizer;
};

struct RewardJob : ModelJob {
  enum class Output { kAuto, kProbability, kLogit };

  std::string key;                       ///< "rewards.0"
  std::optional<int64_t> target_length;  ///< If set, the reward is the length rule, not a model.
  std::optional<std::string> label;
  Output output = Output::kAuto;
  double weight = 1;
};

struct DataJob {
  fs::path train;
  std::string prompt_key = "prompt";
  std::optional<int64_t> max_prompt_tokens;
  Overlong overlong = Overlong::kRefuse;
  bool shuffle = true;
  std::optional<int64_t> random_prompt_tokens;  ///< For benchmarks, in place of a file.
};

struct RolloutJob {
  int64_t prompts_per_step = 32;
  int64_t samples_per_prompt = 1;
  int64_t max_new_tokens = 128;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  bool ignore_eos = false;
  std::optional<int64_t>
      random_min_new_tokens;  ///< For benchmarks: each sample gets a limit of its own.
  int64_t max_rows = 256;
  std::optional<int64_t> cache_tokens;

  int64_t samples_per_step() const { return prompts_per_step * samples_per_prompt; }
};

struct TrainJob {
  int64_t steps = 100;
  int64_t epochs = 1;
  std::optional<int64_t> minibatch_samples;
  std::optional<int64_t> microbatch_tokens;
  std::optional<Recompute> recompute;
  std::string precision = "auto";
  bool accumulate_allreduce_grads_in_fp32 = true;
  LossScaleOptions loss_scale;
  int64_t logged_samples = 32;
  bool export_policy = true;
  std::optional<double> peak_tflops;
  std::optional<int64_t> profile_step;
  bool timeline = false;
};

struct MemoryJob {
  enum class Offload { kAuto, kNone, kAll };

  std::string backend = "auto";
  Offload offload = Offload::kAuto;
  std::optional<int64_t> device_budget;
  std::optional<int64_t> host_budget;
  double bucket_size_mb = 256;
  bool overlap = true;
};

struct ParallelJob {
  enum class Sharding { kNone, kOptimizer, kFull };

  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t expert = 1;
  Sharding sharding = Sharding::kOptimizer;
  int64_t timeout_seconds = 1800;

  bool shards_optimizer() const { return sharding != Sharding::kNone; }
};

struct CheckpointJob {
  int64_t every = 0;  ///< 0 is never.
  int64_t keep = 2;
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
  MemoryJob memory;
  ParallelJob parallel;
  CheckpointJob checkpoint;

  JobRecord record;

  int64_t minibatches() const {
    return divide_up(rollout.samples_per_step(),
                     train.minibatch_samples.value_or(rollout.samples_per_step()));
  }
  bool has_reference() const { return algorithm.kl_coef > 0 || !reference.path.empty(); }

  /// An InputError names the file, line and key at fault.
  static Job read(const fs::path& file, const std::vector<std::string>& overrides = {});
};

}  // namespace ebb
