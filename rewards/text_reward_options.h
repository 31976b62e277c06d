#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/files.h"
#include "core/json.h"

namespace ebb {

/// Which of a response's special tokens a rule or a program reads.
enum class SpecialTokenRule {
  kAuto,  ///< Those that the pattern of `pattern` or the label of `exact` spells.
  kKeep,  ///< Those, and all others but the token that ended the response.
  kSkip,
};

class Reward;
using RewardFactory = std::function<std::unique_ptr<Reward>()>;

struct RuleOptions {
  enum class Kind { kLength, kGsm8k, kBoxed, kExact, kPattern, kMath, kRegistered };

  Kind kind = Kind::kLength;
  int64_t target = 0;    ///< Of `length`, in characters.
  std::string pattern;   ///< Of `pattern`.
  int64_t window = 0;    ///< `gsm8k` searches this many final characters. 0 is the whole response.
  RewardFactory create;  ///< Of a reward that `register_reward` has added.

  bool needs_label() const {
    return kind != Kind::kLength && kind != Kind::kPattern && kind != Kind::kRegistered;
  }
};

/// A language model that scores each sample, behind OpenAI's Chat Completions API.
struct JudgeOptions {
  std::string model;
  std::string prompt_template;
  std::optional<std::string> system_prompt;
  std::optional<std::string> api_key;
  Json request = Json::object();             ///< Further fields of each request's body.
  std::optional<std::string> score_pattern;  ///< The first group of its last match is the score.
  std::map<std::string, double> verdicts;    ///< The score of each word, which is in lower case.
  int64_t concurrency = 32;                  ///< The most requests at once.
};

/// An HTTP server in OpenRLHF's protocol, or one that hosts a judge.
struct ServerOptions {
  std::string url;
  double timeout_seconds = 60;  ///< Of one request.
  int64_t retries = 3;
  int64_t batch_size = 0;         ///< The most samples in one request. 0 is no limit.
  double first_wait_seconds = 1;  ///< Before the first retry. It doubles for each further one.
  std::optional<JudgeOptions> judge;
};

/// A function in a user's Python file, which Ebb's Python worker calls.
struct PythonOptions {
  fs::path file;  ///< A relative path starts at the program's folder.
  std::string function;
  std::string form = "auto";  ///< Whose calling convention it has, as the key `form` spells it.
  Json kwargs = Json::object();
  int64_t batch_size = 0;  ///< The most samples in one request to a worker. 0 is no limit.
};

/// A program that is kept running, and answers each JSON line with one.
struct ProgramOptions {
  std::vector<std::string> command;  ///< No shell reads it.
  fs::path folder;                   ///< Where it runs.
  double timeout_seconds = 60;       ///< For its start, and for each answer.
  int64_t retries = 1;               ///< Restarts after a crash or a hang, within one step.
  int64_t workers = 1;               ///< Copies that share the samples.
  /// If this is set, the program is Ebb's Python worker, and `command` is its interpreter.
  std::optional<PythonOptions> python;
};

using TextRewardOptions = std::variant<RuleOptions, ServerOptions, ProgramOptions>;

}  // namespace ebb
