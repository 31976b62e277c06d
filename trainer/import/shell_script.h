#pragma once

#include <functional>
#include <string>

#include "core/files.h"
#include "trainer/import/shell_words.h"

namespace ebb::detail {

inline constexpr int64_t kMaxScriptBytes = int64_t{1} << 20;

/// The command with which a script starts training.
struct ScriptCommand {
  Words words;      ///< Empty if the script has no such command.
  fs::path folder;  ///< The working directory at that point.
  Words notes;      ///< What had to be assumed, and what the command lacks.
};

/// Follows a bash script's variables, conditions, loops and functions to the first command that
/// `is_wanted`. It starts no program and writes no file. `name` is the script's `$0`. If the script
/// does not read its `arguments`, they are appended to the command.
ScriptCommand follow_script(const std::string& text, const std::string& name,
                            const Words& arguments,
                            const std::function<bool(const Words&)>& is_wanted);

/// A script's text. An InputError says if the file is too large or holds no text.
std::string read_script(const fs::path& file);

}  // namespace ebb::detail
