#include "trainer/config/reward_keys.h"

#include <algorithm>
#include <array>

#include "rewards/registry.h"

namespace ebb::detail {
namespace {

constexpr Bounds kWorkers{.least = 1, .most = 256};

template <typename Options>
void read_patience(Section& in, Options& options) {
  in.read("timeout_seconds", options.timeout_seconds,
          {.least = 0, .most = 1e6, .least_excluded = true});
  in.read("retries", options.retries, {.least = 0, .most = 100});
}

ServerOptions read_server(Section& in, const std::string& url) {
  ServerOptions server{.url = url};
  read_patience(in, server);
  in.read("batch_size", server.batch_size, bounds::kCountOrZero);
  return server;
}

/// By default the program runs in the folder of the job file that has `key`.
ProgramOptions read_program(Section& in, const std::string& key,
                            const std::vector<std::string>& command) {
  ProgramOptions program{.command = command, .folder = in.base_of(key) / "."};
  in.read_path("folder", program.folder);
  read_patience(in, program);
  in.read("workers", program.workers, kWorkers);
  return program;
}

ProgramOptions read_python(Section& in, const std::string& target) {
  const size_t colon = target.rfind(':');
  if (colon == std::string::npos || colon == 0 || colon + 1 == target.size()) {
    in.refuse("python: expected a file and a function, as in reward.py:compute_score, got '" +
              target + "'");
  }
  PythonOptions python{.file = target.substr(0, colon), .function = target.substr(colon + 1)};
  in.read_word("form", python.form, {"auto", "verl", "verl_batch", "trl", "openrlhf"});
  in.read_object("kwargs", python.kwargs);
  in.read("batch_size", python.batch_size, bounds::kCountOrZero);
  std::vector<std::string> interpreter;
  in.read_list("interpreter", interpreter);
  if (interpreter.empty()) interpreter = {"python3"};
  ProgramOptions program = read_program(in, "python", interpreter);
  program.python = std::move(python);
  return program;
}

}  // namespace

void read_text_reward(Section& in, RewardJob& reward) {
  std::optional<std::string> python;
  std::optional<std::string> url;
  std::vector<std::string> command;
  const std::string rule = read_rule_name(in);
  in.read("python", python);
  in.read_secret("url", url);
  in.read_secret_list("command", command);
  const std::array kinds = {in.has("model"), !rule.empty(), python.has_value(), url.has_value(),
                            !command.empty()};
  if (std::ranges::count(kinds, true) > 1) {
    in.refuse("expected just one of model, rule, python, url and command");
  }
  if (!rule.empty()) reward.text = read_rule(in, rule);
  if (python) reward.text = read_python(in, *python);
  if (url) reward.text = read_server(in, *url);
  if (!command.empty()) reward.text = read_program(in, "command", command);
  if (reward.text && !url) {
    in.read_choice("special_tokens", reward.special_tokens, {"auto", "keep", "skip"});
  }
}

}  // namespace ebb::detail
