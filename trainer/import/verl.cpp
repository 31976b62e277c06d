// The settings and defaults of verl 0.9.1.
#include <algorithm>

#include "core/error.h"
#include "core/text.h"
#include "trainer/import/common_rules.h"
#include "trainer/import/open_text.h"
#include "trainer/import/peers.h"

namespace ebb::detail {
namespace {

using enum Rule::Form;

constexpr std::string_view kEstimators =
    "gae=ppo grpo=grpo grpo_vectorized=grpo rloo=rloo rloo_vectorized=rloo "
    "reinforce_plus_plus=reinforce_pp reinforce_plus_plus_baseline=centered_whitened";
constexpr std::string_view kKlEstimators = "kl=k1 k1=k1 mse=k2 k2=k2 low_var_kl=k3 k3=k3";

constexpr Rule kRl[] = {
    {"algorithm.aggregation", "token-mean", kValue,
     "token-mean=token_mean token-sum=token_sum seq-mean-token-mean=sequence_mean "
     "seq-mean-token-sum=sequence_sum seq-mean-token-sum-norm=capped_sum"},
    {"algorithm.gamma"},
    {"algorithm.entropy_coef", "", kPositive},
    {"algorithm.importance_sampling", "", kValue, "token=token sequence=sequence"},
    {"models.reference.path", "", kModel},
    {"data.prompt_key"},
    {"data.max_prompt_tokens", "512"},
    {"rollout.max_new_tokens", "512"},
    {"rollout.temperature"},
    {"rollout.top_k", "", kPositive},
    {"rollout.top_p"},
    {"rollout.ignore_eos"},
    {"rollout.routing_replay"},
    {"train.epochs"},
};

constexpr Rule kCritic[] = {
    {"algorithm.lam", "1"},
    {"algorithm.value_clip", "0.5"},
    {"algorithm.critic_warmup_steps", "", kPositive},
    {"models.critic.path", "", kModel},
};

constexpr Rule kAnyTrainer[] = {
    {"seed"},
    {"data.shuffle"},
    {"train.precision", "", kValue, "bfloat16=bf16 float16=fp16 float32=fp32"},
    {"checkpoint.every", "", kPositive},
    {"checkpoint.keep", "", kPositive},
};

constexpr Rule kRlValidation[] = {
    {"validation.at_start", "true"},
    {"validation.logged_samples", "", kPositive},
    {"validation.top_k", "", kPositive},
    {"validation.top_p"},
};

constexpr Limit kLimits[] = {
    {"trainer.resume_from_path", "",
     "Ebb cannot read verl's checkpoints. Merge one into a Hugging Face folder, and give that as "
     "models.policy.path"},
    {"trainer.resume_mode", "auto", "a job always resumes the run in its output_dir"},
    {"trainer.val_only", "false", "`ebb eval` measures a model without training it"},
    {"trainer.default_hdfs_dir", "", "a run is written only to output_dir"},
    {"trainer.rollout_data_dir trainer.validation_data_dir", "",
     "samples go to the run's samples.jsonl and validation_samples.jsonl"},
    {"data.train_max_samples", "-1", "a job reads all of its data"},
    {"data.gen_batch_size", "",
     "each round of algorithm.filter_groups samples rollout.prompts_per_step prompts"},
    {"algorithm.filter_groups.metric", "reward seq_reward score",
     "Ebb filters groups by their scores"},
    {"data.custom_cls.*", "", "Ebb reads the files itself"},
    {"data.image_key data.video_key data.audio_key", "", "Ebb trains on text only"},
    {"data.reward_fn_key", "data_source", "a Python reward gets the column data_source"},
    {"*.custom_chat_template", "", "save the template in a file, and set data.chat_template"},
    {"*.tokenizer_path data.tokenizer *.hf_config_path *.override_config.*", "",
     "a model's config and tokenizer come from its own folder"},
    {"*.lora_adapter_path", "", "give the adapter as the model's path"},
    {"*.exclude_modules", "", "list the modules to adapt in lora.targets"},
    {"*.optim.optimizer", "adamw adam", "Ebb's optimizer is AdamW"},
    {"*.actor.shuffle critic.shuffle", "false", "minibatches keep the order of their samples"},
    {"*.rollout.do_sample", "true", "a rollout always samples"},
    {"*.rollout.quantization", "",
     "a rollout computes as the trainer does. train.matmul_precision: fp8 puts both in FP8"},
    {"*.rollout.multi_turn.format", "hermes", "the chat template decides the format of tool calls"},
    {"algorithm.use_pf_ppo algorithm.rollout_correction.rollout_rs "
     "algorithm.rollout_correction.bypass_mode",
     "false", "Ebb has no such variant"},
    {"*reward_manager *reward_manager.name", "naive dapo batch prime",
     "Ebb calls the reward function itself"},
    {"distillation.*", "false", "write a job with algorithm.name: distill and models.teacher.path"},
    {"--config-name --config-path --config-dir -cn -cp", "",
     "only the command line was imported. Import the YAML file too, and compare"},
};

constexpr std::string_view kNeedless =
    "*micro_batch_size* *max_token_len* *use_dynamic_bsz *offload* *.fsdp_config.* *.fsdp.* "
    "*.megatron.* *.strategy *parallel_size *gradient_checkpointing *use_remove_padding *use_liger "
    "*use_fused_kernels *fused_kernel_options.* *use_torch_compile *use_shm *trust_remote_code "
    "*.entropy_from_logits_* *.entropy_checkpointing *.checkpoint.* checkpoint.* *profiler.* "
    "*.rollout.name *.rollout.mode *.rollout.dtype *.rollout.gpu_memory_utilization "
    "*.rollout.enforce_eager *.rollout.free_cache_engine *.rollout.max_num_* "
    "*.rollout.max_model_len "
    "*.rollout.enable_chunked_prefill *.rollout.enable_prefix_caching *.rollout.load_format "
    "*.rollout.layered_summon *.rollout.engine_kwargs.* *.rollout.checkpoint_engine.* "
    "*.rollout.calculate_log_probs *.rollout.disable_log_stats *.hybrid_engine *.nccl_timeout "
    "*workers *.nnodes *.n_gpus_per_node *.enable_resource_pool ray_kwargs.* ray_init.* engine "
    "engine.* model_engine trainer.balance_batch trainer.device trainer.use_v1 "
    "trainer.use_legacy_worker_impl trainer.max_critic_ckpt_to_keep data.val_batch_size "
    "data.return_raw_* data.pad_mode";

void carry_optimizer(Translation& to, const std::string& role, std::string_view default_lr) {
  const std::string optimizer = role + ".optimizer.";
  const PeerValue lr = to.value_for(optimizer + "lr", default_lr);
  to.set(optimizer + "lr", lr);
  to.carry({optimizer + "weight_decay", "0.01"});
  to.carry({optimizer + "max_grad_norm"});
  carry_betas(to, role, "");
  PeerValue schedule = to.value_for(optimizer + "schedule");
  if (schedule.text() == "cosine") schedule = schedule.as("cosine_with_min_lr");
  set_schedule(to, role, schedule, lr, to.value_for(optimizer + "min_lr"));
  to.carry({optimizer + "warmup_steps", "", kPositive});
  if (!to.job.has(optimizer + "warmup_steps"))
    to.carry({optimizer + "warmup_ratio", "", kPositive});
  carry_lora(to, role, to.value_for(role + ".lora.rank"), "16", "");
}

void carry_clips(Translation& to, const std::string& loss) {
  if (loss == "sapo") {
    to.carry({"algorithm.tau_positive"});
    to.carry({"algorithm.tau_negative"});
    to.set("algorithm.aggregation", "sequence_mean", "verl's SAPO has no other");
    return;
  }
  // verl reads clip_ratio only where the two others are set to null.
  const auto clip = [&](std::string_view key) {
    const PeerValue own = to.value_for(key, "0.2");
    return own ? own : to.take("actor_rollout_ref.actor.clip_ratio", "0.2");
  };
  const PeerValue low = clip("algorithm.clip");
  to.set("algorithm.clip", low.as(std::min(low.number(), 1.0)));  // A ratio is never below 0.
  to.set("algorithm.clip_high", clip("algorithm.clip_high"));
  if (loss.empty()) to.carry({"algorithm.dual_clip", "3"});
}

void carry_kl(Translation& to) {
  const PeerValue in_loss = to.take("actor_rollout_ref.actor.use_kl_loss");
  const PeerValue in_reward = to.take("algorithm.use_kl_in_reward");
  PeerValue estimator;
  if (in_loss.is_on()) {
    to.set("algorithm.kl_in", in_loss.as("loss"));
    to.set("algorithm.kl_coef", to.take("actor_rollout_ref.actor.kl_loss_coef", "0.001"));
    // The estimators with a plus have the gradient of k2.
    estimator = to.choose(to.take("actor_rollout_ref.actor.kl_loss_type", "low_var_kl"),
                          concat(kKlEstimators, " k1+=k2 k3+=k2 low_var_kl+=k2"));
    if (in_reward.is_on()) to.lose(in_reward, "Ebb puts the KL in one place, here in the loss");
  } else if (in_reward.is_on()) {
    to.set("algorithm.kl_in", in_reward.as("reward"));
    to.set("algorithm.kl_coef", to.take("algorithm.kl_ctrl.kl_coef", "0.001"));
    estimator = to.choose(to.take("algorithm.kl_penalty", "kl"), kKlEstimators);
    if (to.take("algorithm.kl_ctrl.type").text() == "adaptive") {
      lose_kl_target(to, to.value_for("algorithm.kl_target", "0.1"));
      to.carry({"algorithm.kl_horizon"});
    }
  } else {
    to.set("algorithm.kl_coef", "0", "neither use_kl_loss nor use_kl_in_reward is on");
  }
  to.set("algorithm.kl_estimator", estimator);
  if (estimator.text() != "k3") return;
  to.set("algorithm.kl_input_clamp", "20", "verl's k3 has this clamp");
  to.set("algorithm.kl_output_clamp", "10", "verl's k3 has this clamp");
}

void carry_dapo(Translation& to) {
  const PeerValue filters = to.value_for("algorithm.filter_groups");
  if (filters.is_on()) {
    to.set("algorithm.filter_groups", filters);
    to.carry({"algorithm.max_rounds", "", kPositive});
  } else {
    to.skip_inactive("algorithm.filter_groups.*");
  }
  if (to.take("reward.reward_kwargs.overlong_buffer_cfg.enable").is_on()) {
    to.carry({"algorithm.overlong_buffer"});
    to.carry({"algorithm.overlong_penalty"});
  }
}

void carry_algorithm(Translation& to) {
  PeerValue estimator = to.choose(to.value_for("algorithm.name", "gae"), kEstimators);
  const PeerValue divides = to.take("algorithm.norm_adv_by_std_in_grpo", "true");
  if (estimator.text() == "grpo" && !divides.is_on()) estimator = divides.as("centered");
  const PeerValue loss = to.choose(to.take("actor_rollout_ref.actor.policy_loss.loss_mode"),
                                   "vanilla= gspo=gspo cispo=cispo sapo=sapo");
  const bool has_critic = set_algorithm(to, estimator, loss);
  to.carry(kRl);
  if (to.job.has("algorithm.importance_sampling")) to.carry({"algorithm.importance_limit"});
  carry_clips(to, loss.text());
  carry_kl(to);
  carry_dapo(to);
  if (!has_critic) return to.skip_inactive("critic.* trainer.critic_warmup algorithm.lam");
  to.carry(kCritic);
  carry_optimizer(to, "models.critic", "1e-5");
}

void carry_tools(Translation& to) {
  if (!to.take("actor_rollout_ref.rollout.multi_turn.enable").is_on()) {
    return to.skip_inactive("actor_rollout_ref.rollout.multi_turn.*");
  }
  to.set("tools.0.verl",
         to.as_path(to.take("actor_rollout_ref.rollout.multi_turn.tool_config_path")));
  to.carry({"rollout.max_turns"});
  to.set("rollout.max_episode_tokens",
         to_text(to.value_for("data.max_prompt_tokens", "512").number() +
                 to.value_for("rollout.max_new_tokens", "512").number()),
         "data.max_prompt_length + data.max_response_length");
}

/// Returns whether the settings name a reward.
bool carry_own_reward(Translation& to) {
  const PeerValue file = to.as_path(to.value_for("rewards.0.python"));
  if (file) {
    const PeerValue name = to.take("reward.custom_reward_function.name", "compute_score");
    to.set("rewards.0.python", file.as(file.text() + ":" + (name ? name.text() : "compute_score")));
    to.carry_map("reward.custom_reward_function.reward_kwargs", "rewards.0.kwargs");
    return true;
  }
  if (!to.take("reward.reward_model.enable reward_model.enable").is_on()) return false;
  to.carry({"rewards.0.model", "", kModel});
  return true;
}

/// The files whose name or folder says that they are GSM8K's, or the others.
PeerValue files_of(PeerValue files, bool gsm8k) {
  std::erase_if(files.items, [&](const fs::path& file) {
    const std::string name = (file.parent_path().filename() / file.filename()).string();
    return (lower_case(name).find("gsm8k") != std::string::npos) != gsm8k;
  });
  return files;
}

/// verl chooses a built-in scorer by each record's `data_source`, which the files' names suggest.
void carry_data_with_rules(Translation& to, const PeerValue& train, const PeerValue& validation) {
  const auto has = [&](bool gsm8k) {
    return files_of(train, gsm8k) || files_of(validation, gsm8k);
  };
  const bool mixes = has(true) && has(false);
  for (const bool gsm8k : {true, false}) {
    if (!has(gsm8k)) continue;
    const std::string rule = gsm8k ? "gsm8k" : "math";
    const std::string data = mixes ? concat("data.sources.", gsm8k ? 0 : 1, ".") : "data.";
    const std::string reward = (mixes ? data : "") + "rewards.0.";
    if (mixes) to.set(data + "name", rule, "");
    to.set(data + "train", files_of(train, gsm8k));
    to.set(data + "validation", files_of(validation, gsm8k));
    to.set(reward + "rule", rule, "for verl's built-in scorer");
    if (gsm8k) to.set(reward + "window", "300", "verl searches only the last 300 characters");
  }
  to.check(has(false)
               ? "verl chooses its scorer by the column data_source. The job has the rule math for "
                 "files that are not named after GSM8K, which scores 1 or 0 and suits only maths. "
                 "For other data, give the scorer as a `python` reward."
               : "verl chooses its scorer by the column data_source. The job has the rule gsm8k, "
                 "because the files are named after GSM8K.");
}

void carry_validation(Translation& to) {
  to.carry(kRlValidation);
  const PeerValue temperature = to.value_for("validation.temperature");
  if (temperature.number() <= 0) return;
  to.set("validation.temperature", temperature);
  to.carry({"validation.samples_per_prompt"});
}

void carry_rl(Translation& to) {
  carry_algorithm(to);
  const PeerValue samples = to.value_for("rollout.samples_per_prompt", "1");
  const PeerValue minibatch = to.value_for("train.minibatch_samples", "256");
  set_batches(to, to.value_for("rollout.prompts_per_step", "1024"), samples,
              {{to_text(minibatch.number() * samples.number())},
               concat(minibatch.text(), " prompts, from ", minibatch.source)});
  carry_tools(to);
  const PeerValue train = to.as_path(to.value_for("data.train", "~/data/rlhf/gsm8k/train.parquet"));
  const PeerValue validation =
      to.as_path(to.value_for("data.validation", "~/data/rlhf/gsm8k/test.parquet"));
  carry_own_reward(to) ? set_data(to, train, {}, validation)
                       : carry_data_with_rules(to, train, validation);
  const PeerValue drops = to.take("data.filter_overlong_prompts");
  if (drops.is_on()) return to.set("data.overlong", drops.as("drop"));
  to.carry({"data.overlong", "", kValue, "error=refuse left=cut"});
}

void carry_sft(Translation& to) {
  to.set("algorithm.name", "sft", "");
  set_data(to, to.as_path(to.value_for("data.train", "~/data/gsm8k/train.parquet")), {},
           to.as_path(to.value_for("data.validation")));
  to.carry({"data.completion_key"});
  to.carry({"data.prompt_key", "messages"});
  if (to.job.has("data.completion_key"))
    to.set("data.as_chat", "true", "verl applies the chat template");
  to.carry({"data.max_tokens", "1024"});
  to.carry({"data.overlong", "", kValue, "error=refuse right=cut"});
  to.carry({"train.examples_per_step", "256"});
}

void carry_trackers(Translation& to, const PeerValue& project, const PeerValue& run) {
  const PeerValue loggers = to.take("trainer.logger", "console wandb");
  for (const std::string& logger : loggers.items) {
    if (logger == "wandb") {
      to.set("trackers.wandb.project", project);
      to.set("trackers.wandb.run_name", run);
    } else if (logger == "mlflow") {
      to.set("trackers.mlflow.url", unset_variable_gap("MLFLOW_TRACKING_URI"), loggers.source);
      to.set("trackers.mlflow.experiment", project);
      to.set("trackers.mlflow.run_name", run);
    } else if (logger != "console" && logger != "tensorboard" && logger != "file") {
      to.lose(loggers.as(logger), "Ebb writes to TensorBoard, MLflow and Weights & Biases");
    }
  }
}

}  // namespace

void translate_verl(Translation& to) {
  const bool is_sft = to.trainer == "sft";
  to.rename("custom_reward_function.", "reward.custom_reward_function.");
  to.rename("reward_model.reward_kwargs.", "reward.reward_kwargs.");
  to.rename("reward_model.overlong_buffer.", "reward.reward_kwargs.overlong_buffer_cfg.");
  if (is_sft) {
    to.rename("model.partial_pretrain", "actor_rollout_ref.model.path");
    to.rename("model.", "actor_rollout_ref.model.");
    to.rename("optim.", "actor_rollout_ref.actor.optim.");
  }
  to.carry({"models.policy.path", "", kModel});
  carry_optimizer(to, "models.policy", is_sft ? "1e-3" : "1e-6");
  is_sft ? carry_sft(to) : carry_rl(to);
  set_length(to, to.value_for("train.steps"),
             to.value_for("train.data_epochs", is_sft ? "4" : "30"));
  if (to.job.has("data.validation") || to.job.has("data.sources.0.validation") ||
      to.job.has("data.sources.1.validation")) {
    to.carry({"validation.every", "", kPositive});
    to.carry({"validation.max_examples", "", kPositive});
    if (!is_sft) carry_validation(to);
  }
  to.carry(kAnyTrainer);
  to.carry_map("data.apply_chat_template_kwargs", "data.template_variables");

  const PeerValue project =
      to.value_for("trackers.wandb.project", is_sft ? "gsm8k-sft" : "verl_examples");
  const PeerValue run = to.value_for("trackers.wandb.run_name", is_sft ? "test" : "gsm8k");
  PeerValue output = to.value_for("output_dir");
  if (!output) output = output.as(concat("checkpoints/", project.text(), "/", run.text()));
  to.set("output_dir", to.as_path(output));
  carry_trackers(to, project, run);
  if (!is_sft)
    to.count_gpus(to.take("trainer.nnodes", "1"), to.take("trainer.n_gpus_per_node", "8"));
  to.skip_inactive(
      "*.clip_ratio* *.tau_* *.kl_loss_* algorithm.kl_* *.lora_alpha *.target_modules "
      "*.val_kwargs.* "
      "*.lr_warmup_steps_ratio *.overlong_buffer_cfg.* *.max_resp_len *.rollout_is_threshold "
      "data.truncation trainer.test_freq trainer.val_before_train");
  to.finish(kLimits, kNeedless);
}

}  // namespace ebb::detail
