#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "core/arithmetic.h"
#include "data/datasets/data_rule.h"
#include "data/tokenizer/tokenizer_pipeline.h"
#include "memory/state.h"
#include "model/recompute.h"
#include "model/wrap_options.h"
#include "optim/optimizer_options.h"
#include "optim/schedule.h"
#include "core/settings/section.h"
#include "rewards/text_reward_options.h"
#include "trainer/rl/options.h"

/// A job's settings. docs/jobs.md describes each.
namespace ebb {

/// Far above any real count, and low enough that products of them do not overflow.
constexpr double kMostCount = 1 << 24;

struct ModelJob {
  enum class Init { kPretrained, kRandom };

  std::string path_key;  ///< The setting that gave `path`, for messages.
  std::string path;      ///< Empty for a role that starts from the policy.
  Init init = Init::kPretrained;
  bool generated_tokenizer = false;
  std::map<State, bool> offloads;       ///< The switches that were given.
  std::optional<std::string> revision;  ///< A branch, tag or commit of a model on the hub.
  TokenizerPipeline tokenizer_pipeline = TokenizerPipeline::kAuto;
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

struct RewardJob : ModelJob {
  enum class Output { kAuto, kProbability, kLogit };
  enum class Input { kAuto, kIds, kChat };

  std::string key;  ///< "rewards.0"
  std::string name;
  std::optional<TextRewardOptions> text;  ///< If set, the reward is no model.
  std::optional<std::string> label;
  Output output = Output::kAuto;
  double weight = 1;
  Input input = Input::kAuto;
  std::optional<bool> normalize;  ///< Unset, it is the model's `normalize_reward`.
  SpecialTokenRule special_tokens = SpecialTokenRule::kAuto;
  std::optional<double> on_error;  ///< The score of a sample that fails. Unset, the job stops.
};

struct DataJob {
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
  std::vector<std::string> stop;        ///< Texts that end a response.
  std::vector<int32_t> stop_token_ids;  ///< These end a response, as the model's own do.

  int64_t samples_per_step() const { return prompts_per_step * samples_per_prompt; }
};

struct ValidationJob {
  int64_t every = 0;  ///< 0 is only after the last step.
  std::optional<int64_t> max_examples;
  int64_t samples_per_prompt = 1;
  std::optional<double> temperature;  ///< 0 is greedy.
  int64_t top_k = 0;
  double top_p = 1;
  double pass_threshold = 1;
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

  std::optional<int64_t> data;
  int64_t tensor = 1;
  int64_t pipeline = 1;
  int64_t expert = 1;
  Sharding sharding = Sharding::kOptimizer;
  WrapOptions wrap;
  int64_t timeout_seconds = 1800;

  bool shards_optimizer() const { return sharding != Sharding::kNone; }
};

struct CheckpointJob {
  int64_t every = 0;    ///< In steps. 0 is never.
  double minutes = 30;  ///< The longest time between two. 0 is no limit.
  bool final = true;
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
  ValidationJob validation;
  MemoryJob memory;
  ParallelJob parallel;
  CheckpointJob checkpoint;

  JobRecord record;

  /// Set by `ebb eval`: nothing is trained. A model that is named takes the policy's place.
  bool evaluates = false;
  std::string evaluated_model;
  std::optional<std::string> evaluated_revision;

  /// The sequences of one step. A pair is two.
  int64_t samples_per_step() const {
    if (algorithm.is_rl()) return rollout.samples_per_step();
    return train.examples_per_step * (algorithm.name == Algorithm::kSft ? 1 : 2);
  }
  int64_t minibatches() const {
    return divide_up(samples_per_step(), train.minibatch_samples.value_or(samples_per_step()));
  }
  bool has_critic() const { return algorithm.has_critic() && !evaluates; }
  bool has_reference() const {
    if (!algorithm.is_rl()) return algorithm.name == Algorithm::kDpo;
    return !evaluates && (algorithm.kl_coef > 0 || !reference.path.empty());
  }
  /// The reference is then the policy with its adapters off.
  bool reference_is_policy() const {
    return has_reference() && policy.lora.rank > 0 && reference.path.empty() && !evaluates;
  }

  /// An InputError names the file, line and key at fault.
  static Job read(const fs::path& file, const std::vector<std::string>& overrides = {});

  /// Applies the rules that span several settings.
  void check() const;
};

}  // namespace ebb
