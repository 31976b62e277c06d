// The settings that roles, the planner and algorithms read. Each struct is one section of a job,
// and docs/jobs.md describes its keys.
#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/files.h"
#include "data/tokenizer/tokenizer_pipeline.h"
#include "memory/state.h"
#include "model/recompute.h"
#include "model/wrap_options.h"
#include "optim/optimizer_options.h"
#include "optim/schedule.h"

namespace ebb {

namespace detail {
/// Below this temperature, a GPU's rounding of the scaled logits can overflow their exponentials.
constexpr double kLeastTemperature = 1e-5;
}  // namespace detail

/// The precision of one part of a job. Without FP8, that part follows `train.precision`.
enum class Precision { kAuto, kFp8 };

struct ModelJob {
  enum class Init { kPretrained, kRandom };

  std::string path_key;  ///< The setting that gave `path`, for messages.
  std::string path;      ///< Empty for a role that starts from the policy.
  Init init = Init::kPretrained;
  bool generated_tokenizer = false;
  std::map<State, bool> offloads;       ///< The offload switches that the job sets.
  std::optional<std::string> revision;  ///< A branch, tag or commit of a model on the hub.
  TokenizerPipeline tokenizer_pipeline = TokenizerPipeline::kAuto;
  /// No job key sets it. If the job names a `peft` adapter, that moves here, and `path` becomes its
  /// base.
  fs::path adapter;
  Precision weight_precision = Precision::kAuto;  ///< Of the frozen weights in the blocks.
};

struct LoraJob {
  int64_t rank = 0;  ///< 0 is no LoRA.
  std::optional<double> alpha;
  std::vector<std::string> targets;
  bool merge = true;
};

struct TrainedModelJob : ModelJob {
  RateSchedule rate;
  OptimizerOptions optimizer;
  LoraJob lora;
  double balance_coef = 0;
};

/// Partial rollouts: a step samples for more prompts than it trains on, and leaves the groups that
/// are slowest unfinished.
struct PartialRolloutJob {
  bool enabled = false;
  std::optional<int64_t> extra_prompts;  ///< Unset, there are as many as `prompts_per_step`.
  int64_t max_staleness = 4;  ///< The most steps from a group's first token to its training.
};

struct RolloutJob {
  static constexpr int64_t kLeastPlannedRows = 256;

  int64_t prompts_per_step = 32;
  int64_t samples_per_prompt = 1;
  int64_t max_new_tokens = 128;
  double temperature = 1;
  int64_t top_k = 0;
  double top_p = 1;
  bool ignore_eos = false;
  /// For benchmarks: each sample gets a random length limit between this and `max_new_tokens`.
  std::optional<int64_t> random_min_new_tokens;
  int64_t max_rows = kLeastPlannedRows;  ///< See `plans_rows`.
  std::optional<int64_t> cache_tokens;
  std::vector<std::string> stop;        ///< Texts that end a response.
  std::vector<int32_t> stop_token_ids;  ///< These end a response, as the model's own do.
  bool max_rows_given = false;
  bool has_episodes = false;  ///< Whether the job has tools, an environment or an agent.
  int64_t max_turns = 8;
  std::optional<int64_t> max_episode_tokens;  ///< It counts the prompt and the observations too.
  PartialRolloutJob partial;
  bool routing_replay = false;  ///< The policy's passes take the experts that the rollout chose.
  Precision cache_precision = Precision::kAuto;

  /// Whether the planner may raise `max_rows`, because neither the job nor a program has set it.
  bool plans_rows() const { return !max_rows_given && max_rows == kLeastPlannedRows; }

  int64_t samples_per_step() const { return prompts_per_step * samples_per_prompt; }

  /// The prompts whose samples are being generated in one step.
  int64_t prompts_in_flight() const {
    return prompts_per_step +
           (partial.enabled ? partial.extra_prompts.value_or(prompts_per_step) : 0);
  }

  /// The most tokens that the policy can sample for one response or episode.
  int64_t max_sampled_tokens() const {
    if (!has_episodes) return max_new_tokens;
    const int64_t of_all_turns = max_turns * max_new_tokens;
    return std::min(of_all_turns, max_episode_tokens.value_or(of_all_turns));
  }
};

struct ValidationJob {
  int64_t every = 0;  ///< 0 is only after the last step.
  std::optional<int64_t> max_examples;
  int64_t samples_per_prompt = 1;
  std::optional<double> temperature;  ///< 0 is greedy.
  int64_t top_k = 0;
  double top_p = 1;
  double pass_threshold = 1;
  bool at_start = false;  ///< Whether the run also validates before its first step.
  int64_t logged_samples = 32;
};

struct TrainJob {
  int64_t steps = 100;
  int64_t examples_per_step = 32;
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
  bool tensorboard = true;
  std::optional<int64_t> export_shard_size;  ///< In bytes. Unset for the default of `save_model`.
  int64_t max_skipped_updates = 10;          ///< So many in a row end the job as diverged.
  std::optional<int64_t> scoring_tokens;  ///< No job key sets it. A resume keeps the run's value.
  /// If it is set, `steps` is 0 until the data has been counted: see `JobInputs::steps`.
  std::optional<double> data_epochs;
  bool exact_rollout = false;
  Precision matmul_precision = Precision::kAuto;
};

struct MemoryJob {
  enum class Offload { kAuto, kNone, kAll };
  enum class StreamLayers { kAuto, kNever, kAlways };

  std::string backend = "auto";
  Offload offload = Offload::kAuto;
  std::optional<int64_t> device_budget;
  std::optional<int64_t> host_budget;
  double bucket_size_mb = 256;
  bool overlap = true;
  StreamLayers stream_layers = StreamLayers::kAuto;
  fs::path disk_path;  ///< If it is empty, nothing goes to the disk.
  std::optional<int64_t> disk_budget;
};

struct ParallelJob {
  enum class Sharding { kNone, kOptimizer, kFull };

  std::optional<int64_t> data;
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t expert = 1;
  Sharding sharding = Sharding::kOptimizer;
  WrapOptions wrap;
  int64_t timeout_seconds = 1800;

  bool shards_optimizer() const { return sharding != Sharding::kNone; }
};

}  // namespace ebb
