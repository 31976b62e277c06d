#include "trainer/checkpoint/same_command.h"

#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <sstream>

#include "core/settings/variables.h"
#include "model/files/fingerprint.h"

namespace ebb::detail {
namespace {

const ProgramOptions* program_of(const Job& job, const std::string& key) {
  const auto reward = std::ranges::find(job.rewards, key, &RewardJob::key);
  if (reward == job.rewards.end() || !reward->text) return nullptr;
  return std::get_if<ProgramOptions>(&*reward->text);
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
  if (now == nullptr || before == nullptr) return now == before;
  if (now->command.size() != before->command.size()) return false;
  const Json written = Json::parse(job.record.values.at(key + ".command"));
  const Json old_written = Json::parse(earlier.record.values.at(key + ".command"));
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

}  // namespace ebb::detail
