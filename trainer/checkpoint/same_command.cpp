#include "trainer/checkpoint/same_command.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "core/settings/variables.h"
#include "episodes/environments/source_settings.h"
#include "model/files/fingerprint.h"

namespace ebb::detail {
namespace {

/// The job's tools, environment and agent.
std::vector<const SourceSettings*> sources_of(const Job& job) {
  std::vector<const SourceSettings*> sources;
  const auto add = [&](const EpisodeJob& episodes) {
    const auto& settings = episodes.environment;
    if (!settings) return;
    for (const SourceSettings& tool : settings->tools) sources.push_back(&tool);
    if (settings->environment) sources.push_back(&*settings->environment);
  };
  add(job.episodes);
  std::ranges::for_each(job.episodes.of_sources, add);
  if (job.episodes.agent) sources.push_back(&job.episodes.agent->source);
  return sources;
}

/// Every program of the job, by the key of its entry.
std::map<std::string, const ProgramOptions*> programs_of(const Job& job) {
  std::map<std::string, const ProgramOptions*> programs;
  for (const RewardJob& reward : job.rewards) {
    const auto* program = reward.text ? std::get_if<ProgramOptions>(&*reward.text) : nullptr;
    if (program != nullptr) programs[reward.key] = program;
  }
  for (const SourceSettings* source : sources_of(job)) {
    if (!source->program.command.empty()) programs[source->key] = &source->program;
  }
  return programs;
}

const ProgramOptions* program_of(const Job& job, const std::string& key) {
  return programs_of(job)[key];
}

/// The key under `entry` that names its program: the first of these that has a value.
std::string naming_key(const Job& job, const std::string& entry) {
  for (const char* leaf : {".python", ".verl", ".mcp", ".command"}) {
    const auto value = job.record.values.find(entry + leaf);
    if (value != job.record.values.end() && value->second != "null") return value->first;
  }
  return "";
}

bool is_readable_file(const fs::path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && access(path.c_str(), R_OK) == 0;
}

/// A virtual environment offers one interpreter as python, python3 and python3.12.
bool is_python(const fs::path& word) {
  const std::string name = word.filename();
  return name.substr(0, name.find_last_not_of("0123456789.") + 1) == "python";
}

/// Whether `text` is what the word `written` gives for some values of its variables.
bool could_expand_to(const std::string& written, const std::string& text) {
  std::string pattern;
  for (const ValuePart& part : split_at_variables(written, "command")) {
    for (const char letter : part.literal) pattern += {'\\', letter};
    if (!part.variable.empty()) pattern += '*';
  }
  return fnmatch(pattern.c_str(), text.c_str(), 0) == 0;
}

/// The length of the "--name=" that starts a word, or 0.
size_t option_length(const std::string& word) {
  return word.starts_with('-') ? word.find('=') + 1 : 0;
}

/// Whether two files have the same name or the same contents. The checkpoint's fingerprints tell
/// whether a file of the same name has changed.
bool is_same_file(const fs::path& file, const fs::path& old_file) {
  std::error_code ignored;
  if (file.filename() == old_file.filename()) return fs::exists(file, ignored);
  return is_readable_file(file) && is_readable_file(old_file) &&
         fingerprint_file(file) == fingerprint_file(old_file);
}

/// Whether the words at `index` of two commands are paths of the same file.
bool name_same_file(const ProgramOptions& now, const ProgramOptions& before, size_t index) {
  const std::string& word = now.command[index];
  const std::string& old_word = before.command[index];
  const size_t start = option_length(word);
  if (word.substr(0, start) != old_word.substr(0, option_length(old_word))) return false;
  const fs::path file = now.folder / word.substr(start);
  const fs::path old_file = before.folder / old_word.substr(start);
  if (is_python(file) && is_python(old_file)) return true;
  // The program itself may be found on PATH.
  return (index == 0 && file.filename() == old_file.filename()) || is_same_file(file, old_file);
}

}  // namespace

bool same_command(const Job& job, const Job& earlier, const std::string& key) {
  const ProgramOptions* now = program_of(job, key);
  const ProgramOptions* before = program_of(earlier, key);
  const std::string named = naming_key(job, key);
  if (named != naming_key(earlier, key)) return false;
  if (now == nullptr || before == nullptr) return now == before;
  if (now->command.size() != before->command.size()) return false;
  const Json written = Json::parse(job.record.values.at(named));
  const Json old_written = Json::parse(earlier.record.values.at(named));
  for (size_t i = 0; i < written.size(); ++i) {
    const bool same =
        written[i] == old_written[i] || could_expand_to(written[i], before->command[i]) ||
        could_expand_to(old_written[i], now->command[i]) || name_same_file(*now, *before, i);
    if (!same) return false;
  }
  return true;
}

bool same_python_function(const Job& job, const Job& earlier, const std::string& key) {
  const ProgramOptions* now = program_of(job, key);
  const ProgramOptions* before = program_of(earlier, key);
  return now != nullptr && now->python && before != nullptr && before->python &&
         now->python->function == before->python->function &&
         is_same_file(now->folder / now->python->file, before->folder / before->python->file);
}

std::map<std::string, fs::path> files_of_command(const ProgramOptions& program) {
  std::map<std::string, fs::path> files;
  for (size_t i = 0; i < program.command.size(); ++i) {
    const std::string& word = program.command[i];
    std::vector<std::string> names = {word.substr(option_length(word))};
    const std::string option = i > 0 ? program.command[i - 1] : "";
    if (option == "-m") {  // A Python module.
      std::ranges::replace(names[0], '.', '/');
      names = {names[0] + ".py", names[0] + "/__main__.py"};
    } else if (option == "-c") {  // A shell's command line.
      std::istringstream line(word);
      for (std::string name; line >> name;) names.push_back(name);
    }
    for (size_t each = 0; each < names.size(); ++each) {
      const fs::path file = program.folder / names[each];
      if (!is_python(file) && is_readable_file(file)) files[concat(i, ".", each)] = file;
    }
  }
  return files;
}

std::map<std::string, fs::path> program_files(const Job& job) {
  std::map<std::string, fs::path> files;
  if (!job.algorithm.is_rl()) return files;
  for (const auto& [key, program] : programs_of(job)) {
    const std::string named = naming_key(job, key);
    if (program->python) {
      const fs::path file = program->folder / program->python->file;
      if (fs::is_regular_file(file)) files[named] = file;
      continue;
    }
    for (const auto& [place, file] : files_of_command(*program)) {
      files[concat(named, " ", place)] = file;
    }
  }
  return files;
}

}  // namespace ebb::detail
