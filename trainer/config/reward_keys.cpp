#include "trainer/config/reward_keys.h"

#include <algorithm>
#include <array>

#include "core/settings/variables.h"
#include "core/text.h"
#include "rewards/judge_prompt.h"
#include "rewards/registry.h"
#include "trainer/config/program_keys.h"

namespace ebb::detail {
namespace {

ServerOptions read_server(Section& in, const std::string& url) {
  ServerOptions server{.url = url};
  read_patience(in, server);
  in.read("batch_size", server.batch_size, bounds::kCountOrZero);
  return server;
}

void read_verdicts(Section& in, JudgeOptions& judge) {
  Json verdicts = Json::object();
  in.read_object("verdicts", verdicts);
  for (const auto& [word, score] : verdicts.items()) {
    if (!score.is_number() || std::abs(score.get<double>()) > 1e30) {
      in.refuse("verdicts: expected a number for '" + word + "'");
    }
    if (!judge.verdicts.emplace(lower_case(word), score.get<double>()).second) {
      in.refuse("verdicts: '" + word + "' is there twice, as case is ignored");
    }
  }
}

ServerOptions read_judge(Section& in, const std::string& model, const std::string& url) {
  ServerOptions server{.url = url, .judge = JudgeOptions{.model = model}};
  JudgeOptions& judge = *server.judge;
  in.read_secret("api_key", judge.api_key);
  in.read("prompt_template", judge.prompt_template);
  try {
    JudgePrompt::parse(judge.prompt_template);
  } catch (const InputError& error) {
    in.refuse(error.what());
  }
  in.read("system_prompt", judge.system_prompt);
  in.read_object("request", judge.request);
  for (const char* field : {"model", "messages", "stream", "n"}) {
    if (judge.request.contains(field)) in.refuse(concat("request cannot set '", field, "'"));
  }
  in.read("score_pattern", judge.score_pattern);
  read_verdicts(in, judge);
  read_patience(in, server);
  in.read("concurrency", judge.concurrency, kWorkers);
  return server;
}

ProgramOptions read_program(Section& in, const std::string& key,
                            const std::vector<std::string>& command) {
  ProgramOptions program{.command = command};
  read_program_keys(in, key, program);
  return program;
}

ProgramOptions read_python(Section& in, const std::string& target) {
  PythonOptions python =
      split_python_target(in, target, "a file and a function, as in reward.py:compute_score");
  in.read_word("form", python.form, {"auto", "verl", "verl_batch", "trl", "openrlhf"});
  in.read_object("kwargs", python.kwargs);
  in.read("batch_size", python.batch_size, bounds::kCountOrZero);
  ProgramOptions program = read_program(in, "python", read_interpreter(in));
  program.python = std::move(python);
  return program;
}

}  // namespace

void read_text_reward(Section& in, RewardJob& reward) {
  std::optional<std::string> python;
  std::optional<std::string> judge;
  std::optional<std::string> url;
  std::vector<std::string> command;
  const std::string rule = read_rule_name(in);
  in.read("python", python);
  in.read("judge", judge);
  in.read_secret("url", url);
  in.read_secret_list("command", command);
  const std::array kinds = {in.has("model"), !rule.empty(), python.has_value(), url || judge,
                            !command.empty()};
  if (std::ranges::count(kinds, true) > 1) {
    in.refuse("expected just one of model, rule, python, judge, url and command");
  }
  if (judge && !url)
    in.refuse("a judge needs the url of its server, as in http://localhost:8000/v1");
  if (!rule.empty()) reward.text = read_rule(in, rule);
  if (python) reward.text = read_python(in, *python);
  if (url) reward.text = judge ? read_judge(in, *judge, *url) : read_server(in, *url);
  if (!command.empty()) reward.text = read_program(in, "command", command);
  if (reward.text && (judge || !url)) {
    in.read_choice("special_tokens", reward.special_tokens, {"auto", "keep", "skip"});
  }
}

void check_api_key(const RewardJob& reward, const JobRecord& record) {
  const auto* server = reward.text ? std::get_if<ServerOptions>(&*reward.text) : nullptr;
  if (server == nullptr || !server->judge || !server->judge->api_key) return;
  const std::string key = reward.key + ".api_key";
  const auto written = Json::parse(record.values.at(key)).get<std::string>();
  const ValuePart first = split_at_variables(written, record.locate(key)).front();
  if (written != "${" + first.variable + "}") {
    record.refuse(key,
                  "expected an environment variable, as in ${JUDGE_KEY}. A key that is "
                  "written in the job would be saved with the run");
  }
}

}  // namespace ebb::detail
