// The flags and defaults of OpenRLHF 0.11.2. The flags of 0.10.1, which have no dots, are read too.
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

/// What differs between OpenRLHF's trainers.
struct Trainer {
  std::string_view word;
  std::string_view algorithm;
  std::string_view lr;
  std::string_view max_len;
  std::string_view epochs;
  std::string_view validation_split;
};

constexpr Trainer kTrainers[] = {
    {"ppo", "", "1e-6", "2048", "1", "train"},
    {"sft", "sft", "5e-6", "2048", "2", "train"},
    {"dpo", "dpo", "1e-5", "512", "1", "test"},
    {"rm", "reward_model", "9e-6", "512", "1", "train"},
};

constexpr Rule kAnyTrainer[] = {
    {"output_dir", "ckpt", kPath},
    {"seed", "42"},
    {"models.policy.path", "", kModel},
    {"models.policy.balance_coef", "", kPositive},
    {"train.precision", "", kValue, "bf16=bf16 fp16=fp16"},
    {"checkpoint.every", "", kPositive},
    {"checkpoint.keep", "3"},
};

constexpr Rule kRl[] = {
    {"algorithm.aggregation", "token-mean", kValue,
     "token-mean=token_mean seq-mean-token-mean=sequence_mean"},
    {"algorithm.dual_clip"},
    {"algorithm.entropy_coef", "", kPositive},
    {"algorithm.overlong_buffer", "", kPositive},
    {"algorithm.overlong_penalty"},
    {"data.prompt_key", "input"},
    {"data.label_key"},
    {"rollout.temperature"},
    {"rollout.top_p"},
    {"train.data_epochs", "1"},
    {"train.epochs"},
};

constexpr Rule kCritic[] = {
    {"algorithm.lam", "1"},
    {"algorithm.value_clip", "0.5"},
    {"algorithm.critic_warmup_steps", "", kPositive},
};

constexpr Rule kPairs[] = {{"data.prompt_key"}, {"data.chosen_key"}, {"data.rejected_key"}};

constexpr Limit kLimits[] = {
    {"data.max_samples max_samples", "",
     "a job reads all of its data. If there is more, shorten the data or set train.steps"},
    {"*stop_properly_penalty_coef", "",
     "Ebb does not change the score of a response that was cut off. algorithm.mask_truncated "
     "leaves it out of the loss, and a Python reward can read finish_reason"},
    {"*best_metric_key", "none",
     "Ebb's metrics have other names. Set checkpoint.best_metric to one, such as val/reward/mean"},
    {"train.async_* async_train async_queue_size *partial_rollout* *vllm_generate_batch_size",
     "false",
     "Ebb samples and trains in turn on the same GPUs. rollout.partial keeps slow responses from "
     "holding up a step"},
    {"*no_std_norm no_advantage_std_norm", "false",
     "whitening always divides by the standard deviation"},
    {"*enable_ema *ema_beta", "false", "Ebb keeps no moving average of the weights"},
    {"*load_in_4bit", "false",
     "Ebb quantizes a frozen model only to FP8, with weight_precision: fp8"},
    {"*lora.dropout lora_dropout", "0", "Ebb has no dropout"},
    {"*optim *muon.*", "adam", "Ebb's optimizer is AdamW"},
    {"*ipo* *label_smoothing *nll_loss_coef *margin_loss* model.loss_type loss", "false 0 sigmoid",
     "Ebb has only the plain sigmoid loss"},
    {"*pretrain_mode*", "false",
     "Ebb trains all tokens of a column of whole texts, which data.prompt_key names"},
    {"*tokenizer_chat_template", "", "save the template in a file, and set data.chat_template"},
    {"*image* *freeze_visual_encoder", "0", "Ebb trains on text only"},
    {"*save_value_network", "false", "`ebb export --role critic` writes the critic"},
    {"*wandb.group wandb_group", "", "Ebb's runs have no group"},
    {"use_ms", "false", "Ebb downloads from the Hugging Face Hub only"},
};

constexpr std::string_view kNeedless =
    "vllm.* vllm_* ds.* *num_nodes *num_gpus_per_node *colocate_* *micro_*batch_size "
    "*max_tokens_per_gpu *dynamic_batch* *gradient_checkpointing* *offload *logging_steps "
    "*tensorboard* ckpt.path ckpt.save_hf ckpt.disable_ds ckpt.max_mem ckpt.load_enable "
    "*full_determinism* *dataloader_num_workers *disable_fast_tokenizer *compute_fp32_loss* "
    "local_rank zero_stage zpg bf16 flash_attn attn_implementation packing_samples enforce_eager "
    "enable_prefix_caching deepspeed_enable_sleep deepcompile ds_tensor_parallel_size ring_* "
    "overlap_comm grad_accum_dtype use_liger_kernel value_head_prefix actor_init_on_gpu ckpt_path "
    "save_hf_ckpt disable_ds_ckpt max_ckpt_mem load_checkpoint use_ds_universal_ckpt perf";

void carry_optimizer(Translation& to, const std::string& role, std::string_view default_lr) {
  const std::string optimizer = role + ".optimizer.";
  const PeerValue lr = to.value_for(optimizer + "lr", default_lr);
  to.set(optimizer + "lr", lr);
  if (set_schedule(to, role, to.value_for(optimizer + "schedule", "cosine_with_min_lr"), lr,
                   to.value_for(optimizer + "min_lr", "0.1"))) {
    to.carry({optimizer + "warmup_ratio", "0.03", kPositive});
  }
  carry_betas(to, role, "0.9 0.95");
  for (const char* key : {"eps", "weight_decay", "max_grad_norm"}) to.carry({optimizer + key});
  carry_lora(to, role, to.value_for(role + ".lora.rank"), "16", "");
}

/// OpenRLHF writes several data sets with commas between them, each as `NAME` or `NAME@FOLDER`.
PeerValue data_sets(Translation& to, PeerValue names, const PeerValue& split) {
  std::vector<std::string> all;
  for (const std::string& listed : split_names(join(names.items, ","), ',')) {
    const std::string name = join(split_names(listed), " ");
    const size_t at = name.find('@');
    const std::string folder = at == std::string::npos ? "" : name.substr(at + 1);
    all.push_back(data_set_name(to, name.substr(0, at), folder, split.text()));
    if (!folder.empty())
      to.check(concat("The job takes the folder in ", name, " for a config's name."));
  }
  names.items = all;
  return names;
}

/// Returns whether there is validation data.
bool carry_data(Translation& to, const Trainer& trainer) {
  const PeerValue train = data_sets(
      to, to.value_for("data.train"),
      to.take("data.prompt_split data.dataset_split prompt_split dataset_split train_split",
              "train"));
  const PeerValue validation =
      data_sets(to, to.value_for("data.validation"),
                to.take("eval.split eval_split", trainer.validation_split));
  PeerValue weights =
      to.take("data.prompt_probs data.dataset_probs prompt_data_probs dataset_probs");
  weights.items = split_names(weights.text(), ',');
  set_data(to, train, weights, validation);
  to.set("data.overlong", "cut", "OpenRLHF cuts what is too long");
  const PeerValue as_chat = to.value_for("data.as_chat");
  if (as_chat.is_on()) {
    to.set("data.as_chat", as_chat.as("true"));
  } else if (const PeerValue text = to.value_for("data.prompt_template"); text.given) {
    to.set("data.prompt_template", text);
  } else if (trainer.word == "sft") {
    to.set("data.prompt_template", "User: {}\nAssistant: ", to.own_default());
  }
  if (validation) to.carry({"validation.every", "", kPositive});
  return static_cast<bool>(validation);
}

void carry_clips(Translation& to) {
  const PeerValue both = to.value_for("algorithm.clip_high");
  const PeerValue low = both ? both.as(both.number(0)) : to.value_for("algorithm.clip", "0.2");
  to.set("algorithm.clip", low);
  to.set("algorithm.clip_high", both ? both.as(both.number(1)) : low);
  const PeerValue range = to.value_for("algorithm.reward_max", "-10 10");
  if (!range) return;
  to.set("algorithm.reward_min", range.as(range.number(0)));
  to.set("algorithm.reward_max", range.as(range.number(1)));
}

void carry_kl(Translation& to, bool compares_samples) {
  const PeerValue coef = to.value_for("algorithm.kl_coef", "0.01");
  to.set("algorithm.kl_coef", coef);
  if (coef.number() <= 0) return to.skip_inactive("algo.kl.* kl_* use_kl_loss");
  const PeerValue in_loss = to.value_for("algorithm.kl_in");
  to.set("algorithm.kl_in", in_loss.as(in_loss.is_on() ? "loss" : "reward"));
  PeerValue estimator =
      to.choose(to.value_for("algorithm.kl_estimator", "k1"), "k1=k1 k2=k2 k3=k3");
  // That flag gives every estimator the gradient of k2.
  const PeerValue unbiased = to.take("algo.kl.unbiased_gradient");
  if (unbiased.is_on() && in_loss.is_on()) estimator = unbiased.as("k2");
  to.set("algorithm.kl_estimator", estimator);
  to.set("algorithm.kl_output_clamp", "10", "OpenRLHF has this clamp");
  if (estimator.text() == "k3") to.set("algorithm.kl_input_clamp", "20", "keeps k3 finite");
  lose_kl_target(to, to.value_for("algorithm.kl_target"));
  to.carry({"algorithm.kl_horizon"});
  if (in_loss.is_on() || !compares_samples) return;
  to.check(
      "OpenRLHF adds the KL penalty after it has compared a group's scores. Ebb adds it before.");
}

void carry_importance_sampling(Translation& to) {
  PeerValue level = to.value_for("algorithm.importance_sampling");
  PeerValue mode = to.take("algo.advantage.is_correction_mode", "mask");
  if (const PeerValue old = to.take("enable_vllm_is_correction"); old.is_on()) {
    mode = to.take("vllm_is_correction_type", "tis");
    level = mode.text().starts_with("seq") ? mode : old.as("token");
  }
  if (!level.is_on()) return to.skip_inactive("*is_correction* *is_truncated*");
  const PeerValue gating = to.take("algo.advantage.is_correction_gating", "ratio");
  const PeerValue limits = to.value_for("algorithm.importance_limit", "0.5 5");
  if (level.text() != "token" || gating.text() != "ratio") {
    to.set("algorithm.importance_sampling", level.as("token"));
    return to.lose(gating.text() != "ratio" ? gating : level,
                   "the job limits each token's own ratio instead, at algorithm.importance_limit");
  }
  to.set("algorithm.importance_sampling", level);
  to.set("algorithm.importance_overflow",
         to.choose(mode, "mask=mask icepop=mask clip=truncate tis=truncate"));
  if (!limits) return;
  to.set("algorithm.importance_limit", limits.as(limits.items.back()));
  if (limits.items.size() > 1 && limits.number(0) > 0)
    to.lose(limits, "Ebb has only the upper limit");
}

void carry_rewards(Translation& to) {
  if (const PeerValue agent = to.as_path(to.take("train.agent_func_path agent_func_path"))) {
    to.set("environment.python", agent.as(agent.text() + ":AgentInstance"));
    return to.check("environment.python must name the file's subclass of AgentInstanceBase.");
  }
  const PeerValue remote = to.value_for("rewards.0.url");
  const std::vector<std::string> places = split_names(remote.text(), ',');
  if (places.empty()) {
    to.carry({"rewards.0.model", "", kModel});
    if (!to.job.has("rewards")) return;
    const PeerValue normalizes = to.value_for("rewards.0.normalize");
    return to.set("rewards.0.normalize", normalizes.as(normalizes.is_on() ? "true" : "false"));
  }
  if (places.size() > 1) to.check("The job asks only the first server of " + remote.source + ".");
  if (places[0].ends_with(".py")) {
    to.set("rewards.0.python", remote.as(to.as_path({{places[0]}}).text() + ":reward_func"));
    to.set("rewards.0.form", "openrlhf", "");
  } else {
    to.set("rewards.0.url", remote.as(places[0]));
    to.set("rewards.0.batch_size", "1", "OpenRLHF sends one query a request");
    to.set("rewards.0.timeout_seconds", "180", to.own_default());
  }
  to.skip_inactive(
      "reward.model_name_or_path reward_pretrain reward.normalize_enable normalize_reward");
}

void carry_lengths(Translation& to, const Trainer& trainer) {
  const PeerValue whole = to.value_for("data.max_tokens", trainer.max_len);
  PeerValue prompt = to.value_for("data.max_prompt_tokens");
  PeerValue response = to.value_for("rollout.max_new_tokens");
  if (!response && !prompt) {
    prompt = {{to_text(std::min(std::floor(whole.number() / 2), 1024.0))},
              "a part of " + whole.source};
    to.check(
        "OpenRLHF lets a response have all that its prompt leaves of the length limit. The job "
        "divides that limit between data.max_prompt_tokens and rollout.max_new_tokens.");
  }
  const auto rest = [&](const PeerValue& part) {
    return PeerValue{{to_text(whole.number() - part.number())},
                     concat("the rest of ", whole.text(), " tokens, from ", whole.source)};
  };
  to.set("data.max_prompt_tokens", prompt ? prompt : rest(response));
  to.set("rollout.max_new_tokens", response ? response : rest(prompt));
}

void carry_critic(Translation& to) {
  to.carry(kCritic);
  PeerValue path = to.value_for("models.critic.path");
  if (!path && to.job.has("rewards.0.model")) {
    path = {to.value_for("rewards.0.model").items, "OpenRLHF starts it from the reward model"};
  }
  to.set("models.critic.path", to.as_path(path, true));
  carry_optimizer(to, "models.critic", "9e-6");
}

void carry_filter(Translation& to) {
  const PeerValue filters = to.value_for("algorithm.filter_groups");
  if (!filters.is_on()) return;
  to.set("algorithm.filter_groups", filters.as("true"));
  const PeerValue range =
      to.take("algo.dynamic_filtering_range dynamic_filtering_reward_range", "0 1");
  to.check(concat(
      "OpenRLHF keeps the groups whose mean score is between ", join(range.items, " and "),
      ", and Ebb those whose scores differ. The two agree if every score is one of these limits."));
}

void carry_rl(Translation& to, const Trainer& trainer) {
  const PeerValue estimator =
      to.choose(to.value_for("algorithm.name", "gae"),
                "gae=ppo reinforce=reinforce_pp rloo=rloo reinforce_baseline=centered_whitened "
                "group_norm=grpo dr_grpo=centered");
  const PeerValue loss =
      to.choose(to.take("actor.policy_loss_type policy_loss_type"), "ppo= gspo=gspo");
  const bool has_critic = set_algorithm(to, estimator, loss);
  const bool discounts = has_critic || estimator.text() == "reinforce_pp";
  if (discounts) to.carry({"algorithm.gamma"});
  if (estimator.text() == "grpo") to.set("algorithm.group_epsilon", "1e-9", to.own_default());
  to.carry(kRl);
  carry_clips(to);
  carry_kl(to, !discounts);
  carry_importance_sampling(to);
  carry_filter(to);
  carry_rewards(to);
  set_batches(to, to.value_for("rollout.prompts_per_step", "1024"),
              to.value_for("rollout.samples_per_prompt", "1"),
              to.value_for("train.minibatch_samples", "128"));
  carry_lengths(to, trainer);
  has_critic ? carry_critic(to)
             : to.skip_inactive("critic.* critic_* *lambd value_clip freezing_*");
  to.count_gpus(to.take("actor.num_nodes actor_num_nodes", "1"),
                to.take("actor.num_gpus_per_node actor_num_gpus_per_node", "8"));
}

void carry_offline(Translation& to, const Trainer& trainer) {
  to.set("algorithm.name", std::string(trainer.algorithm), "");
  to.set("train.data_epochs", to.value_for("train.epochs", trainer.epochs));
  to.carry({"train.examples_per_step", "128"});
  to.carry({"data.max_tokens", trainer.max_len});
  if (trainer.word == "dpo") {
    to.carry({"algorithm.beta"});
    to.carry({"models.reference.path", "", kModel});
  }
  if (trainer.word != "sft") return to.carry(kPairs);
  to.carry({"data.prompt_key", "input"});
  to.carry({"data.completion_key"});
  if (to.take("data.multiturn multiturn").is_on() || to.job.has("data.completion_key")) return;
  to.check(
      "OpenRLHF trains only the last turn of a conversation. Ebb trains each of the assistant's.");
}

void carry_trackers(Translation& to, const Trainer& trainer) {
  if (!to.take("logger.wandb.key use_wandb")) return to.skip_inactive("*wandb*");
  to.carry({"trackers.wandb.project", concat("openrlhf_train_", trainer.word)});
  to.carry({"trackers.wandb.entity"});
  to.carry({"trackers.wandb.run_name"});
  to.check(
      "The key for Weights & Biases is not in the job. Set WANDB_API_KEY, or run `wandb login`.");
}

}  // namespace

void translate_openrlhf(Translation& to) {
  const Trainer& trainer = *std::ranges::find(kTrainers, to.trainer, &Trainer::word);
  const bool is_rl = trainer.algorithm.empty();
  to.carry(kAnyTrainer);
  carry_optimizer(to, "models.policy", trainer.lr);
  const bool validates = carry_data(to, trainer);
  is_rl ? carry_rl(to, trainer) : carry_offline(to, trainer);
  if (is_rl && validates) {
    const PeerValue temperature = to.value_for("validation.temperature", "0.6");
    to.set("validation.temperature", temperature);
    if (temperature.number() > 0) to.carry({"validation.samples_per_prompt", "4"});
  }
  carry_trackers(to, trainer);
  to.skip_inactive(
      "eval.* eval_* *gamma *eps_clip *lr_warmup_ratio *input_template *lora?alpha *target_modules "
      "*dynamic_filtering*range");
  to.finish(kLimits, kNeedless);
}

}  // namespace ebb::detail
