#include "trainer/import/launch.h"

#include <algorithm>
#include <cctype>

#include "core/error.h"
#include "core/text.h"
#include "trainer/config/job_tree.h"
#include "trainer/import/open_text.h"
#include "trainer/import/peers.h"
#include "trainer/import/shell_expressions.h"

namespace ebb::detail {
namespace {

using Words = std::vector<std::string>;

/// A module or a file that trains. Slashes count as dots, and a final `.py` is left out.
struct Entry {
  std::string_view pattern;
  Peer peer;
  std::string_view trainer;  // If it is empty, the module's last part says.
};

constexpr Entry kEntries[] = {
    {"*verl.trainer.main_ppo", kVerl, "ppo"},
    {"*verl.trainer.*sft_trainer", kVerl, "sft"},
    {"*openrlhf.cli.train_ppo_ray", kOpenRlhf, "ppo"},
    {"*openrlhf.cli.train_ppo", kOpenRlhf, "ppo"},
    {"*openrlhf.cli.train_sft", kOpenRlhf, "sft"},
    {"*openrlhf.cli.train_dpo", kOpenRlhf, "dpo"},
    {"*openrlhf.cli.train_rm", kOpenRlhf, "rm"},
    {"*trl.scripts.*", kTrl, ""},
};

struct Start {
  Peer peer;
  std::string trainer;
  Words::const_iterator settings;
  bool is_foreign = false;  // Whether the program is not the peer's own.
};

bool is_trl_trainer(const std::string& word) {
  return std::ranges::count(split_names(kTrlTrainers), word) > 0;
}

std::optional<Start> start_at(const Words& words, Words::const_iterator word) {
  if (*word == "trl" && word + 1 != words.end() && is_trl_trainer(word[1])) {
    return Start{kTrl, word[1], word + 2};
  }
  std::string module = word->substr(0, word->size() - (word->ends_with(".py") ? 3 : 0));
  std::ranges::replace(module, '/', '.');
  for (const Entry& entry : kEntries) {
    if (!matches_pattern(module, std::string(entry.pattern))) continue;
    const std::string last = module.substr(module.rfind('.') + 1);
    if (!entry.trainer.empty()) return Start{entry.peer, std::string(entry.trainer), word + 1};
    if (is_trl_trainer(last)) return Start{entry.peer, last, word + 1};
  }
  return std::nullopt;
}

std::optional<Start> start_of(const Words& words) {
  // These commands only mention a trainer.
  const Words others = split_names("pkill pgrep grep cp cat printf chmod sed");
  if (words.empty() || std::ranges::count(others, words[0]) > 0) return std::nullopt;
  for (auto word = words.begin(); word != words.end(); ++word) {
    if (auto start = start_at(words, word)) return start;
  }
  // Recipes and forks of verl have modules of their own, and a user may give the settings alone.
  auto first = std::ranges::find_if(words, [](const std::string& word) {
    return matches_pattern(word, "actor_rollout_ref.*=*");
  });
  if (first == words.end()) return std::nullopt;
  const auto module = std::find_if(words.begin(), first, [](const std::string& word) {
    return word == "-m" || word.ends_with(".py");
  });
  if (module == first) return Start{kVerl, "ppo", words.begin()};
  return Start{kVerl, "ppo", module + (*module == "-m" ? 2 : 1), true};
}

/// The number of processes that a launcher's flag gives, or 0.
int64_t processes_of(const Words& words) {
  Words flags(
      std::ranges::find_if(words, [](const std::string& word) { return word.starts_with("--"); }),
      words.end());
  Translation launcher(kTrl, read_flags(flags), {});
  launcher.count_gpus(launcher.take("nnodes", "1"),
                      launcher.take("nproc_per_node num_processes num_gpus"));
  return launcher.gpus;
}

PeerSettings followed_by(PeerSettings settings, const PeerSettings& more) {
  settings.insert(settings.end(), more.begin(), more.end());
  return settings;
}

PeerSettings read_trl_flags(const Words& words, const fs::path& folder) {
  PeerSettings flags = read_flags(words);
  const auto config = std::ranges::find(flags, "config", &PeerSetting::name);
  const std::string file = config == flags.end() ? "" : spell_gaps(join(config->items));
  std::erase_if(flags, [](const PeerSetting& flag) {
    return flag.name == "config" || flag.name == "num_processes" || flag.name == "nproc_per_node";
  });
  return file.empty() ? flags : followed_by(read_config(read_job_tree(folder / file, {})), flags);
}

/// The one trainer that the file's name or else its folder's spells, or else that its keys show.
std::string trl_trainer_of(const fs::path& file, const Translation& config) {
  for (const fs::path& part : {file.stem(), file.parent_path().filename()}) {
    std::string name = lower_case(part.string());
    std::ranges::replace_if(
        name, [](unsigned char letter) { return std::isalpha(letter) == 0; }, ' ');
    Words named = split_names(name);
    std::erase_if(named, [](const std::string& word) { return !is_trl_trainer(word); });
    if (named.size() == 1) return named[0];
  }
  if (config.mentions("normalize_advantages reward_clip_range")) return "rloo";
  if (config.mentions("scale_rewards importance_sampling_level")) return "grpo";
  if (config.mentions("desirable_weight undesirable_weight")) return "kto";
  if (config.mentions("packing assistant_only_loss dataset_text_field")) return "sft";
  throw InputError(file.string(),
                   ": a config does not say which of TRL's trainers it is for. Give "
                   "--trainer with one of ",
                   join(split_names(kTrlTrainers)));
}

}  // namespace

bool starts_training(const Words& words) { return start_of(words).has_value(); }

Translation read_command(const Words& words, const fs::path& folder) {
  const Start start = start_of(words).value();
  const Words rest(start.settings, words.end());
  Translation to(start.peer,
                 start.peer.name == kVerl.name  ? read_overrides(rest)
                 : start.peer.name == kTrl.name ? read_trl_flags(rest, folder)
                                                : read_flags(rest),
                 folder);
  to.trainer = start.trainer;
  to.gpus = processes_of(words);
  if (start.is_foreign) {
    to.check(spell_gaps(start.settings[-1]) +
             " was read as verl's own trainer. Its code and its own defaults are not in the job.");
  }
  return to;
}

Translation read_config_file(const fs::path& file, const Words& words, const std::string& trainer) {
  const JobNode root = read_job_tree(file, {});
  require_input(root.find("models") == nullptr, file.string(), ": this is already a job of Ebb's");
  const bool is_verl = root.find("actor_rollout_ref") != nullptr;
  Translation to(
      is_verl ? kVerl : kTrl,
      followed_by(read_config(root), is_verl ? read_overrides(words) : read_flags(words)),
      fs::current_path());
  to.trainer = is_verl ? "ppo" : trainer.empty() ? trl_trainer_of(file, to) : trainer;
  if (!is_verl) to.count_gpus({{"1"}}, to.take("num_processes"));
  return to;
}

}  // namespace ebb::detail
