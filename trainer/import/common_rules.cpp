#include "trainer/import/common_rules.h"

#include <algorithm>

#include "core/error.h"
#include "core/hub_names.h"
#include "trainer/import/open_text.h"

namespace ebb::detail {
namespace {

struct Estimator {
  std::string_view word;
  std::string_view algorithm;
  std::string_view advantage;
  bool whitens = false;
};

constexpr Estimator kEstimators[] = {
    {"grpo", "grpo", "group_normalized"},
    {"centered", "grpo", "group_centered"},
    {"centered_whitened", "grpo", "group_centered", true},
    {"ppo", "ppo", "gae", true},
    {"rloo", "rloo", "leave_one_out"},
    {"reinforce_pp", "reinforce_pp", "returns", true},
};

bool names_a_file(const std::string& name) {
  const std::vector<std::string> kinds = split_names(".json .jsonl .csv .parquet .arrow .gz .zst");
  return std::ranges::count(kinds, fs::path(name).extension().string()) > 0;
}

}  // namespace

bool set_algorithm(Translation& to, const PeerValue& estimator, const PeerValue& loss) {
  const bool has_groups = to.value_for("rollout.samples_per_prompt").number() > 1;
  const PeerValue stand_in{{has_groups ? "grpo" : "reinforce_pp"}, "a stand-in: see above"};
  const PeerValue& word = estimator ? estimator : stand_in;
  const Estimator& found = *std::ranges::find(kEstimators, word.text(), &Estimator::word);
  to.set("algorithm.name", loss ? loss : word.as(std::string(found.algorithm)));
  if (loss || found.word != found.algorithm) {
    to.set("algorithm.advantage", word.as(std::string(found.advantage)));
    if (found.whitens) to.set("algorithm.whiten_advantages", word.as("true"));
  }
  if (found.whitens) to.set("algorithm.whiten_over", "step", to.own_default());
  return found.advantage == "gae";
}

void set_batches(Translation& to, const PeerValue& prompts, const PeerValue& samples_per_prompt,
                 const PeerValue& minibatch_samples) {
  to.set("rollout.prompts_per_step", prompts);
  to.set("rollout.samples_per_prompt", samples_per_prompt);
  const double samples = prompts.number() * samples_per_prompt.number();
  if (minibatch_samples.number() > samples) {
    to.lose(minibatch_samples,
            "a step has only " + to_text(samples) + " samples, which make one update");
  } else {
    to.set("train.minibatch_samples", minibatch_samples);
  }
}

void set_length(Translation& to, const PeerValue& steps, const PeerValue& data_epochs) {
  if (steps.number() <= 0) return to.set("train.data_epochs", data_epochs);
  to.set("train.steps", steps);
  if (data_epochs.given)
    to.lose(data_epochs, "the job counts the steps of " + steps.source + " instead");
}

void carry_lora(Translation& to, const std::string& role, const PeerValue& rank,
                std::string_view default_alpha, std::string_view default_targets) {
  if (rank.number() <= 0) return;
  to.set(role + ".lora.rank", rank);
  to.carry({role + ".lora.alpha", default_alpha});
  const PeerValue targets = to.value_for(role + ".lora.targets", default_targets);
  if (targets.text() != "all-linear") to.set(role + ".lora.targets", targets);
}

void carry_betas(Translation& to, const std::string& role, std::string_view fallback) {
  const PeerValue betas = to.value_for(role + ".optimizer.beta1", fallback);
  if (!betas) return;
  to.set(role + ".optimizer.beta1", betas.as(betas.number(0)));
  to.set(role + ".optimizer.beta2", betas.as(betas.number(1)));
}

bool set_schedule(Translation& to, const std::string& role, const PeerValue& scheduler,
                  const PeerValue& lr, const PeerValue& least_share) {
  to.set(role + ".optimizer.schedule",
         to.choose(scheduler,
                   "constant=constant constant_with_warmup=constant linear=linear cosine=cosine "
                   "cosine_with_min_lr=cosine cosine_warmup_with_min_lr=cosine"));
  if (scheduler.text().ends_with("min_lr") && least_share) {
    to.set(role + ".optimizer.min_lr", to_text(lr.number() * least_share.number()),
           concat(least_share.text(), " x lr, from ", least_share.source));
  }
  return scheduler.text() != "constant";
}

void lose_kl_target(Translation& to, const PeerValue& target) {
  if (!target) return;
  to.lose(
      target,
      "the job's kl_coef is fixed. This target is a mean over tokens, and Ebb's is a sum over a "
      "response, so set algorithm.kl_target to it times the usual length of a response");
}

std::string data_set_name(const Translation& to, const std::string& name, const std::string& config,
                          const std::string& split) {
  std::string path = to.as_path({{name}}, !names_a_file(name)).text();
  if (!is_hub_name(path)) return path;
  return concat("hf://", name, config.empty() ? "" : "/", config,
                split == "train" ? "" : ":" + split);
}

void set_data(Translation& to, const PeerValue& train, const PeerValue& weights,
              const PeerValue& validation) {
  if (!weights || train.items.size() < 2) {
    to.set("data.train", train);
    to.set("data.validation", validation);
    return;
  }
  for (size_t i = 0; i < train.items.size(); ++i) {
    const std::string source = concat("data.sources.", i);
    to.set(source + ".name", concat("source", i + 1), "");
    to.set(source + ".train", train.as(train.items[i]));
    to.set(source + ".weight", weights.as(weights.number(i)));
  }
  if (!validation) return;
  to.set(concat("data.sources.", train.items.size(), ".name"), "held_out", "");
  to.set(concat("data.sources.", train.items.size(), ".validation"), validation);
}

}  // namespace ebb::detail
