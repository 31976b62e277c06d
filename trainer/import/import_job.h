#pragma once

#include <cstdint>
#include <iosfwd>
#include <string>
#include <vector>

namespace ebb::detail {

struct ImportOptions {
  std::string file;                ///< A script, a YAML config, `-` for standard input, or empty.
  std::vector<std::string> words;  ///< The file's arguments, or without a file the command itself.
  std::string trainer;             ///< For a config of TRL's.
  int64_t gpus = 0;                ///< For TRL, whose batches grow with them.
  std::string output;              ///< A new file. If it is empty, the job goes to `out`.
};

/// `ebb import`: writes the job for a peer's script, command or config, and logs its notes.
void import_job(const ImportOptions& options, std::istream& in, std::ostream& out);

}  // namespace ebb::detail
