#include "trainer/import/import_job.h"

#include <istream>
#include <ostream>

#include "core/error.h"
#include "core/log.h"
#include "core/text.h"
#include "trainer/import/launch.h"
#include "trainer/import/new_job.h"
#include "trainer/import/open_text.h"
#include "trainer/import/peers.h"
#include "trainer/import/shell_script.h"

namespace ebb::detail {
namespace {

constexpr const char* kTrainers =
    "ebb import reads the commands of verl.trainer.main_ppo and sft_trainer, of "
    "openrlhf.cli.train_ppo_ray, train_sft, train_dpo and train_rm, and of `trl`, and a TRL config "
    "whose name ends in .yaml";

std::string read_standard_input(std::istream& in) {
  std::string text = read_bytes(in, kMaxScriptBytes + 1, "standard input");
  require_input(text.size() <= kMaxScriptBytes, "standard input: a script may have at most ",
                format_bytes(kMaxScriptBytes));
  if (text.starts_with("\uFEFF")) text.erase(0, 3);
  require_text(text, "standard input");
  return text;
}

Translation read_from_script(const std::string& text, const std::string& name,
                             const Words& arguments) {
  return with_context(name, [&] {
    const ScriptCommand command = follow_script(text, name, arguments, starts_training);
    require_input(!command.words.empty(), "found no command that trains. ", kTrainers,
                  command.notes.empty() ? "" : ". ", join(command.notes, " "));
    Translation to = read_command(command.words, command.folder);
    to.notes.to_check.insert(to.notes.to_check.begin(), command.notes.begin(), command.notes.end());
    return to;
  });
}

Translation read_source(const ImportOptions& options, std::istream& in) {
  const fs::path file = options.file;
  if (file.extension() == ".yaml" || file.extension() == ".yml") {
    return read_config_file(file, options.words, options.trainer);
  }
  require_input(options.trainer.empty(), "--trainer is for a TRL config, whose name ends in .yaml");
  if (file.empty() && !options.words.empty()) {
    require_input(starts_training(options.words), "the words after -- start no trainer. ",
                  kTrainers);
    return read_command(options.words, fs::current_path());
  }
  if (!file.empty() && file != "-") return read_from_script(read_script(file), file, options.words);
  return read_from_script(read_standard_input(in), "standard input", options.words);
}

void translate(Translation& to) {
  if (to.peer().name == kVerl.name) translate_verl(to);
  if (to.peer().name == kOpenRlhf.name) translate_openrlhf(to);
  if (to.peer().name == kTrl.name) translate_trl(to);
  const auto need = [&](const std::string& key, bool has) {
    if (!has) to.check("The job still needs " + key + ".");
  };
  if (to.job.has("checkpoint.every") && !to.job.has("checkpoint.keep")) {
    to.check(concat(to.peer().name,
                    " keeps every checkpoint. The job keeps 2, unless checkpoint.keep is set."));
  }
  need("models.policy.path", to.job.has("models.policy.path"));
  need("data.train", to.job.has("data.train") || to.job.has("data.sources"));
  need("rewards", !to.job.has("rollout") || to.job.has("rewards") || to.job.has("environment") ||
                      to.job.has("data.sources.0.rewards"));
}

/// The notes as comments for the top of the job. They are logged too.
std::string report(const ImportNotes& notes) {
  std::string text;
  const auto list = [&](const std::string& title, const Words& items, log::Level level) {
    if (!items.empty()) text += "#\n" + yaml_comment(title + ":");
    for (const std::string& item : items) {
      text += yaml_comment(spell_gaps(item), " -");
      log::write(level, on_one_line(title + ": " + spell_gaps(item)));
    }
  };
  const auto names = [](const Words& all) { return all.empty() ? Words() : Words{join(all)}; };
  list("Not carried over", notes.lost, log::Level::kWarning);
  list("To check", notes.to_check, log::Level::kWarning);
  list("Not needed, as Ebb plans memory and batches and has no engine to set up",
       names(notes.needless), log::Level::kInfo);
  list("Without effect in the original too", names(notes.inactive), log::Level::kInfo);
  return text;
}

}  // namespace

void import_job(const ImportOptions& options, std::istream& in, std::ostream& out) {
  if (!options.output.empty()) require_new_file(options.output);
  Translation to = read_source(options, in);
  if (options.gpus > 0) to.gpus = options.gpus;
  translate(to);
  const bool has_file = !options.file.empty() && options.file != "-";
  std::string text = yaml_comment(
      concat("Imported from ", has_file ? options.file : "a command", " for ", to.peer().name,
             "'s ", to.trainer, " trainer", to.gpus > 1 ? concat(", on ", to.gpus, " GPUs") : "",
             ". The comments say where each value comes from. Check the job with `ebb plan`",
             to.gpus > 1 ? concat(" and `--nproc ", to.gpus, "`") : "", "."));
  text += report(to.notes) + "\n" + to.job.yaml();
  refuse_token(text, "the import");
  if (options.output.empty()) {
    out << text;
  } else {
    write_new_file(options.output, text);
  }
}

}  // namespace ebb::detail
