#pragma once

#include <map>
#include <string>

#include "trainer/config/job.h"

/// What makes the program of a reward, a tool, an environment or an agent the same one after a
/// resume.
namespace ebb::detail {

/// Whether two jobs' programs under `key`, such as "rewards.0", have the same command. The
/// values of variables and the folders of the files that it names may differ.
bool same_command(const Job& job, const Job& earlier, const std::string& key);

/// Whether two jobs' entries under `key` are the same Python function, or verl's same tool config.
/// Its file may have moved.
bool same_python_function(const Job& job, const Job& earlier, const std::string& key);

/// The files that a command names, such as its script, by where in the command each is named.
/// The Python interpreter is not among them.
std::map<std::string, fs::path> files_of_command(const ProgramOptions& program);

/// The files that the job's programs name, by the key that names each and its place in a command.
std::map<std::string, fs::path> program_files(const Job& job);

}  // namespace ebb::detail
