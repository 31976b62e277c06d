// The settings and defaults of TRL 1.21's configs and command-line scripts.
#include <algorithm>
#include <cmath>

#include "core/error.h"
#include "core/text.h"
#include "trainer/import/common_rules.h"
#include "trainer/import/open_text.h"
#include "trainer/import/peers.h"

namespace ebb::detail {
namespace {

using enum Rule::Form;

/// What differs between TRL's trainers.
struct Trainer {
  std::string_view word;
  std::string_view algorithm;  // Empty for RL.
  std::string_view lr;
  std::string_view losses;  // The choices of `loss_type` that Ebb has.
};

constexpr Trainer kTrainers[] = {
    {"grpo", "", "1e-6"},
    {"rloo", "", "1e-6"},
    {"sft", "sft", "2e-5", "nll= chunked_nll="},
    {"dpo", "dpo", "1e-6", "sigmoid="},
    {"kto", "kto", "1e-6", "kto="},
    {"reward", "reward_model", "1e-4", "sigmoid="},
};

constexpr Rule kAnyTrainer[] = {
    {"output_dir", "", kPath},
    {"seed", "42"},
    {"models.policy.balance_coef", "", kPositive},
    {"models.policy.optimizer.beta1"},
    {"models.policy.optimizer.beta2"},
    {"models.policy.optimizer.eps"},
    {"models.policy.optimizer.weight_decay"},
    {"models.policy.optimizer.max_grad_norm"},
    {"models.policy.optimizer.moments", "", kValue,
     "adamw_torch= adamw_torch_fused= paged_adamw_32bit= adamw_8bit=int8 adamw_bnb_8bit=int8 "
     "paged_adamw_8bit=int8"},
    {"checkpoint.keep", "", kPositive},
};

constexpr Rule kRl[] = {
    {"algorithm.mask_truncated"},
    {"data.shuffle"},
    {"rollout.max_new_tokens", "512"},
    {"rollout.temperature"},
    {"rollout.top_k", "", kPositive},
    {"rollout.top_p"},
    {"train.epochs"},
};

constexpr Rule kKto[] = {{"algorithm.desirable_weight"}, {"algorithm.undesirable_weight"}};

constexpr Limit kLimits[] = {
    {"packing", "false",
     "Ebb always packs, but its batch counts examples and not packed sequences. Raise "
     "train.examples_per_step to keep the tokens of a step"},
    {"load_in_?bit bnb_4bit_* use_bnb_nested_quant", "false",
     "Ebb quantizes a frozen model only to FP8, with weight_precision: fp8"},
    {"use_dora use_rslora lora_modules_to_save lora_target_parameters", "false",
     "Ebb has plain LoRA"},
    {"push_to_hub hub_*", "false",
     "Ebb uploads nothing. The run's policy/ is a Hugging Face folder"},
    {"resume_from_checkpoint", "false",
     "a job resumes the run in its output_dir, and cannot read TRL's checkpoints"},
    {"load_best_model_at_end metric_for_best_model greater_is_better", "false",
     "Ebb's metrics have other names. Set checkpoint.best_metric to one, such as val/loss"},
    {"sync_ref_model ref_model_*", "false", "the reference never changes"},
    {"min_p delta off_policy_mask_threshold use_adaptive_entropy use_weighting ld_alpha "
     "label_smoothing* neftune_noise_alpha center_rewards_coefficient",
     "false 0", "Ebb has no such variant"},
    {"repetition_penalty top_entropy_quantile", "1", "Ebb has no such variant"},
    {"f_divergence_type multi_objective_aggregation", "reverse_kl sum_then_normalize",
     "Ebb has only TRL's default"},
    {"completion_only_loss", "true", "Ebb trains only the completion of a prompt"},
    {"chat_template chat_template_path", "",
     "save the template in a Jinja file, and set data.chat_template"},
    {"eos_token pad_token", "", "the tokenizer and the chat template decide these tokens"},
    {"test_split_size", "", "give the held-out examples as data.validation"},
};

constexpr std::string_view kNeedless =
    "use_vllm vllm_* *_checkpointing* activation_offloading use_liger* attn_implementation dtype "
    "torch_* tf32 bf16* ddp_* fsdp* deepspeed dataloader_* dataset_num_proc *streaming "
    "padding_free "
    "pad_to_multiple_of per_device_eval_batch_size eval_accumulation_steps precompute_ref_* "
    "ds3_gather_for_generation cache_implementation use_transformers_* trust_remote_code "
    "remove_unused_columns disable_dropout disable_tqdm log_* logging_* num_completions_to_print "
    "do_train do_eval overwrite_output_dir save_only_model lora_task_type cast_lm_head_to_fp32 "
    "env.*";

/// The samples or examples of one pass on all GPUs, and of one optimizer step.
struct Batch {
  double pass = 0;
  PeerValue update;
};

Batch batch_of(Translation& to) {
  const PeerValue each = to.value_for("train.examples_per_step", "8");
  const PeerValue passes = to.take("gradient_accumulation_steps", "1");
  if (to.gpus == 0) {
    to.check(
        "TRL's batch grows with the GPUs, and the job's does not. It is that of one GPU. "
        "Import with --nproc N for that of N.");
  }
  const auto gpus = static_cast<double>(std::max<int64_t>(to.gpus, 1));
  const double pass = each.number() * gpus;
  require_input(pass >= 1 && passes.number() >= 1,
                "expected a batch and accumulation steps of at least 1");
  return {
      pass,
      {{to_text(pass * passes.number())},
       concat(each.text(), " a GPU x ", gpus, " GPUs x ", passes.text(), " accumulation steps")}};
}

/// TRL counts optimizer steps, of which a step of the job has `updates`.
PeerValue in_steps(PeerValue count, double updates) {
  if (updates == 1 || count.number() <= 0) return count;
  count.source += concat(", at ", updates, " updates a step");
  return count.as(std::ceil(count.number() / updates));
}

void carry_model(Translation& to, const Trainer& trainer, double updates) {
  const std::string role = "models.policy";
  if (const PeerValue revision = to.value_for(role + ".revision"); revision.text() != "main") {
    to.set(role + ".revision", revision);
  }
  const PeerValue lr = to.value_for(role + ".optimizer.lr", trainer.lr);
  to.set(role + ".optimizer.lr", lr);
  if (set_schedule(to, role, to.value_for(role + ".optimizer.schedule", "linear"), lr,
                   to.value_for(role + ".optimizer.min_lr"))) {
    const PeerValue warmup = to.value_for(role + ".optimizer.warmup_steps");
    if (warmup.number() >= 1) {
      to.set(role + ".optimizer.warmup_steps", in_steps(warmup, updates));
    } else {
      to.set(role + ".optimizer.warmup_ratio",
             warmup.is_on() ? warmup : to.value_for(role + ".optimizer.warmup_ratio"));
    }
  }
  to.set(role + ".optimizer.min_lr", to.take("lr_scheduler_kwargs.min_lr"));
  if (const PeerValue half = to.take("fp16"); half.is_on())
    to.set("train.precision", half.as("fp16"));
  if (!to.take("use_peft").is_on()) return to.skip_inactive("lora_*");
  carry_lora(to, role, to.value_for(role + ".lora.rank", "16"), "32", "q_proj v_proj");
  if (!to.mentions("lora_target_modules")) {
    to.check("lora.targets are those that peft chooses for Llama, Qwen and Gemma.");
  }
  if (const PeerValue dropout = to.take("lora_dropout", "0.05"); dropout.is_on()) {
    to.lose({dropout.items, "lora_dropout"}, "Ebb has no dropout");
  }
}

/// Reads a list of `datasets`, which TRL joins or mixes.
void carry_mixture(Translation& to) {
  PeerValue train{{}, "datasets"};
  PeerValue weights{{}, "datasets' fraction"};
  for (int i = 0; to.mentions(concat("datasets.", i, ".*")); ++i) {
    const auto field = [&](const char* name, std::string_view fallback = {}) {
      return to.take(concat("datasets.", i, ".", name), fallback);
    };
    const std::string path = field("path").text();
    const PeerValue files =
        path.find('/') == std::string::npos ? to.as_path(field("data_files")) : PeerValue();
    train.items.insert(train.items.end(), files.items.begin(), files.items.end());
    if (!files)
      train.items.push_back(
          data_set_name(to, path, field("name").text(), field("split", "train").text()));
    if (const PeerValue share = field("fraction")) weights.items.push_back(share.text());
  }
  require_input(!weights || weights.items.size() == train.items.size(),
                "datasets: to mix by fraction, each entry needs a fraction and at most one file");
  set_data(to, train, weights, {});
}

/// Carries over an interval of `eval_` or `save_`.
void carry_interval(Translation& to, const std::string& key, const PeerValue& strategy,
                    const PeerValue& steps, double updates) {
  if (!strategy.is_on()) return;
  if (strategy.text() == "steps" && steps.number() >= 1)
    return to.set(key, in_steps(steps, updates));
  to.lose(strategy.text() == "steps" ? steps : strategy, "set " + key + " to a number of steps");
}

void carry_data(Translation& to, const Trainer& trainer, double updates) {
  if (to.mentions("datasets.*")) return carry_mixture(to);
  const PeerValue name = to.value_for("data.train");
  if (!name) return;
  const std::string config = to.take("dataset_config").text();
  const auto split = [&](std::string_view setting, std::string_view fallback) {
    return name.as(data_set_name(to, name.text(), config, to.take(setting, fallback).text()));
  };
  const PeerValue train = split("dataset_train_split", "train");
  to.set("data.train", train);
  const PeerValue strategy = to.take("eval_strategy evaluation_strategy");
  if (!strategy.is_on()) return;
  if (!train.text().starts_with("hf://"))
    return to.lose(strategy, "set data.validation to the held-out files");
  to.set("data.validation", split("dataset_test_split", "test"));
  const PeerValue every = to.value_for("validation.every");
  carry_interval(to, "validation.every", strategy, every ? every : to.take("logging_steps", "10"),
                 updates);
  to.carry({"validation.at_start"});
  if (!trainer.algorithm.empty()) return;
  const PeerValue samples = to.value_for("validation.samples_per_prompt");
  to.set("validation.samples_per_prompt",
         samples ? samples
                 : to.value_for("rollout.samples_per_prompt", trainer.word == "grpo" ? "8" : "2"));
}

/// Sets the reward at `key` for one of `reward_funcs`, and returns whether it has a counterpart.
bool carry_reward_function(Translation& to, const std::string& key, const PeerValue& function) {
  const std::string name = function.text();
  if (const size_t dot = name.rfind('.'); dot != std::string::npos) {
    const std::string file = join(split_names(name.substr(0, dot), '.'), "/") + ".py";
    to.set(key + "python", function.as(to.as_path({{file}}).text() + ":" + name.substr(dot + 1)));
  } else if (name == "accuracy_reward" || name == "reasoning_accuracy_reward") {
    to.set(key + "rule", "math", name);
    to.check("The rule math stands for " + name +
             ". It compares numbers as math-verify does, but does no algebra.");
  } else if (name == "think_format_reward") {
    to.set(key + "rule", "pattern", name);
    to.set(key + "pattern", R"((?s)\A<think>(?!.*<think>).*</think>)", "");
  } else {
    to.lose(function, name == "get_soft_overlong_punishment"
                          ? "algorithm.overlong_buffer does this, before rollout.max_new_tokens"
                          : "add the function to `rewards` as python: FILE:FUNCTION");
    return false;
  }
  return true;
}

void carry_rewards(Translation& to) {
  const PeerValue model = to.as_path(to.value_for("rewards.0.model"), true);
  const PeerValue functions = to.value_for("rewards.0.python");
  const PeerValue weights = to.value_for("rewards.0.weight");
  const size_t models = model ? 1 : 0;
  size_t carried = 0;
  for (size_t i = 0; i < models + functions.items.size(); ++i) {
    const std::string key = concat("rewards.", carried, ".");
    if (i < models) {
      to.set(key + "model", model);
    } else if (!carry_reward_function(to, key, functions.as(functions.items[i - models]))) {
      continue;
    }
    if (weights) to.set(key + "weight", weights.as(weights.number(i)));
    ++carried;
  }
}

void carry_clips(Translation& to, const std::string& loss) {
  if (loss == "sapo") {
    to.carry({"algorithm.tau_positive"});
    return to.carry({"algorithm.tau_negative"});
  }
  const PeerValue low = to.value_for("algorithm.clip", "0.2");
  PeerValue high = to.value_for("algorithm.clip_high");
  if (!high) high = low;
  if (loss != "cispo") {
    to.set("algorithm.clip", low);
    return to.set("algorithm.clip_high", high);
  }
  to.set("algorithm.clip", "1", "TRL's CISPO has no lower limit");
  if (high.number() < 1)
    return to.lose(high, "Ebb's limit on the ratio is 1 + clip_high, and so at least 1");
  to.set("algorithm.clip_high", to_text(high.number() - 1), high.source + " is the limit itself");
}

void carry_importance_sampling(Translation& to) {
  if (!to.take("use_vllm").is_on() ||
      !to.take("vllm_importance_sampling_correction", "true").is_on())
    return;
  const PeerValue mode = to.value_for("algorithm.importance_sampling", "sequence_mask");
  const PeerValue level = to.choose(
      mode,
      "sequence_mask=sequence sequence_truncate=sequence token_mask=token token_truncate=token");
  if (!level) return;
  to.set("algorithm.importance_sampling", level);
  to.set("algorithm.importance_overflow",
         mode.as(mode.text().ends_with("mask") ? "mask" : "truncate"));
  to.carry({"algorithm.importance_limit", "3"});
  if (const PeerValue least = to.take("vllm_importance_sampling_clip_min"))
    to.lose(least, "Ebb has only the upper limit");
}

void carry_grpo(Translation& to) {
  const PeerValue estimator =
      to.choose(to.take("scale_rewards", "group"),
                "group=grpo true=grpo none=centered false=centered batch=centered_whitened");
  const PeerValue kind = to.value_for("algorithm.aggregation", "dapo");
  const bool is_own_loss = kind.text() == "cispo" || kind.text() == "sapo";
  set_algorithm(to, estimator, is_own_loss ? kind : PeerValue());
  if (estimator.text() == "grpo") to.set("algorithm.group_epsilon", "1e-4", to.own_default());
  to.set("algorithm.aggregation",
         to.choose(kind,
                   "dapo=token_mean bnpo=token_mean cispo=token_mean grpo=sequence_mean "
                   "sapo=sequence_mean dr_grpo=capped_sum"));
  to.carry({"algorithm.ratio", "", kValue, "token=token sequence=sequence"});
  to.carry({"algorithm.entropy_coef", "", kPositive});
  carry_clips(to, kind.text());
  carry_importance_sampling(to);
  to.carry({"algorithm.kl_coef", "", kPositive});
  const bool corrects = to.take("use_bias_correction_kl", "true").is_on();
  if (!to.job.has("algorithm.kl_coef") || !corrects) return;
  to.set("algorithm.kl_estimator", "k2", "with use_bias_correction_kl, k3 has k2's gradient");
}

void carry_rloo(Translation& to) {
  to.set("algorithm.name", "rloo", "");
  to.set("algorithm.aggregation", "sequence_sum", "TRL's loss is that of a whole response");
  to.carry({"algorithm.kl_coef", "0.05"});
  carry_clips(to, "");
  if (const PeerValue whitens = to.take("normalize_advantages"); whitens.is_on()) {
    to.set("algorithm.whiten_advantages", whitens);
    to.set("algorithm.whiten_over", whitens.as("step"));
  }
  if (const PeerValue range = to.value_for("algorithm.reward_max")) {
    to.set("algorithm.reward_min", range.as(range.number(0)));
    to.set("algorithm.reward_max", range.as(range.number(1)));
  }
}

/// Returns the updates in one step.
double carry_rl(Translation& to, const Trainer& trainer, const Batch& batch) {
  trainer.word == "grpo" ? carry_grpo(to) : carry_rloo(to);
  to.carry(kRl);
  carry_rewards(to);
  to.carry({"data.max_prompt_tokens"});
  if (to.job.has("data.max_prompt_tokens"))
    to.set("data.overlong", "cut", "TRL cuts a longer prompt");
  const PeerValue group =
      to.value_for("rollout.samples_per_prompt", trainer.word == "grpo" ? "8" : "2");
  // An update that spans several generations is one step with all their samples.
  const double samples =
      std::max({to.value_for("rollout.prompts_per_step").number(),
                batch.pass * to.take("steps_per_generation").number(), batch.update.number()});
  require_input(std::fmod(samples, group.number()) == 0, "a batch of ", samples,
                " samples cannot hold groups of ", group.text(),
                ". If the config is for several GPUs, give their number with --nproc");
  set_batches(to, {{to_text(samples / group.number())}, concat("a batch of ", samples, " samples")},
              group, batch.update);
  const double updates = std::ceil(samples / batch.update.number()) *
                         std::max(to.value_for("train.epochs").number(), 1.0);
  if (trainer.word == "rloo" && updates > 1)
    to.check("TRL's RLOO clips a whole response's ratio, and Ebb each token's.");
  if (to.job.has("algorithm.whiten_over"))
    to.check("TRL normalizes advantages over responses, and Ebb over their tokens.");
  return updates;
}

void carry_offline(Translation& to, const Trainer& trainer, const Batch& batch) {
  to.set("algorithm.name", std::string(trainer.algorithm), "");
  to.choose(to.value_for("algorithm.aggregation"), trainer.losses);
  to.set("train.examples_per_step", batch.update);
  to.carry({"data.max_tokens", "1024"});
  to.set("data.overlong", trainer.word == "reward" ? "drop" : "cut", to.own_default());
  to.choose(to.value_for("data.overlong"), "keep_start=");
  if (trainer.word == "dpo" || trainer.word == "kto") to.carry({"algorithm.beta"});
  if (trainer.word == "kto") to.carry(kKto);
  if (trainer.word != "sft") return;
  to.carry({"data.prompt_key"});
  if (to.take("assistant_only_loss").is_on()) return;
  to.check("In a column of messages TRL trains every token, and Ebb only the assistant's turns.");
}

void carry_trackers(Translation& to) {
  const PeerValue trackers = to.take("report_to");
  for (const std::string& tracker : trackers.items) {
    if (tracker == "wandb") {
      const PeerValue project = to.take("env.WANDB_PROJECT");
      to.set("trackers.wandb.project",
             project ? project
                     : project.as(environment_variable("WANDB_PROJECT").value_or("huggingface")));
      to.carry({"trackers.wandb.run_name"});
    } else if (tracker == "mlflow") {
      to.set("trackers.mlflow.url", unset_variable_gap("MLFLOW_TRACKING_URI"), trackers.source);
      to.carry({"trackers.mlflow.run_name"});
    } else if (tracker != "none" && tracker != "tensorboard") {
      to.lose(trackers.as(tracker), "Ebb writes to TensorBoard, MLflow and Weights & Biases");
    }
  }
}

}  // namespace

void translate_trl(Translation& to) {
  const Trainer& trainer = *std::ranges::find(kTrainers, to.trainer, &Trainer::word);
  const Batch batch = batch_of(to);
  double updates = 1;
  to.carry({"models.policy.path", "", kModel});
  if (trainer.algorithm.empty()) {
    updates = carry_rl(to, trainer, batch);
  } else {
    carry_offline(to, trainer, batch);
  }
  carry_model(to, trainer, updates);
  to.carry(kAnyTrainer);
  carry_data(to, trainer, updates);
  to.carry_map("chat_template_kwargs", "data.template_variables");
  set_length(to, in_steps(to.value_for("train.steps"), updates),
             to.value_for("train.data_epochs", "3"));
  carry_interval(to, "checkpoint.every", to.take("save_strategy", "steps"),
                 to.value_for("checkpoint.every", "500"), updates);
  carry_trackers(to);
  to.skip_inactive("warmup_* run_name dataset_test_split eval_steps sapo_* epsilon*");
  to.finish(kLimits, kNeedless);
}

}  // namespace ebb::detail
