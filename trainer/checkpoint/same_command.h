#pragma once

#include <map>
#include <string>

#include "trainer/config/job.h"

/// What makes a reward's command the same one after a resume.
namespace ebb::detail {

/// Whether two jobs' reward programs under `key`, such as "rewards.0", have the same command. The
/// values of variables and the folders of the files that it names may differ.
bool same_command(const Job& job, const Job& earlier, const std::string& key);

/// Whether two jobs' rewards under `key` are the same Python function. Its file may have moved.
bool same_python_function(const Job& job, const Job& earlier, const std::string& key);

/// The files that a command names, such as its script, by where in the command each is named.
/// The Python interpreter is not among them.
std::map<std::string, fs::path> files_of_command(const ProgramOptions& program);

}  // namespace ebb::detail
