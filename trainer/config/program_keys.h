// The keys that rewards, tools, environments and agents have in common.
#pragma once

#include "core/settings/section.h"
#include "rewards/text_reward_options.h"

namespace ebb::detail {

inline constexpr Bounds kWorkers{.least = 1, .most = 256};
inline constexpr Bounds kTimeout{.least = 0, .most = 1e6, .least_excluded = true};
inline constexpr Bounds kScore{.least = -1e30, .most = 1e30};

template <typename Options>
void read_patience(Section& in, Options& options) {
  in.read("timeout_seconds", options.timeout_seconds, kTimeout);
  in.read("retries", options.retries, {.least = 0, .most = 100});
}

/// By default the program runs in the folder of the job file that has `key`.
inline void read_program_keys(Section& in, const std::string& key, ProgramOptions& program) {
  program.folder = in.base_of(key) / ".";
  in.read_path("folder", program.folder);
  read_patience(in, program);
  in.read("workers", program.workers, kWorkers);
}

/// Splits the value of `python`. `expected` describes it, for the message about a malformed one.
inline PythonOptions split_python_target(Section& in, const std::string& target,
                                         const std::string& expected) {
  const size_t colon = target.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == target.size()) {
    in.refuse("python: expected " + expected + ", got '" + target + "'");
  }
  return {.file = target.substr(0, colon), .function = target.substr(colon + 1)};
}

inline std::vector<std::string> read_interpreter(Section& in) {
  std::vector<std::string> interpreter;
  in.read_list("interpreter", interpreter);
  if (interpreter.empty()) interpreter = {"python3"};
  return interpreter;
}

}  // namespace ebb::detail
