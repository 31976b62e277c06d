#include "rewards/external_reward.h"
#include "rewards/program_pool.h"
#include "rewards/query_json.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

/// Programs also write an "error" to say that there was none, or to measure one.
bool is_failure(const Json& error) {
  if (error.is_string()) return !error.get<std::string>().empty();
  return error.is_structured() || error == true;
}

class ProgramReward : public detail::ExternalReward {
 public:
  ProgramReward(const ProgramOptions& options, const std::string& name)
      : ExternalReward(name, options.workers) {
    try {
      programs_.emplace(options, LineProgram::Limits{.cancellation = cancellation()});
    } catch (const Error& error) {
      throw InputError("the command did not start: ", error.what());
    }
  }

 private:
  void begin_round() override { programs_->begin_step(); }

  std::vector<Range> divide(const std::vector<RewardQuery>& queries) override {
    return ranges_of(1, std::ssize(queries));
  }

  std::vector<Answer> ask(const Request& request) override {
    const std::string line = json_line(detail::query_json(request.queries[request.samples.begin]));
    return {read_answer(programs_->ask(request.worker, line, describe(request)))};
  }

  static Answer read_answer(const std::string& line) {
    std::optional<Json> value = parse_reply(line);
    Answer answer;
    if (value && value->is_object()) {
      if (const auto error = value->find("error"); error != value->end() && is_failure(*error)) {
        throw Error("the program reported an error: ",
                    excerpt(error->is_string() ? error->get<std::string>() : line));
      }
      Json fields = std::move(*value);
      const char* key = fields.contains("reward") ? "reward" : "score";
      value = std::move(fields[key]);
      fields.erase(key);
      for (const auto& [name, extra] : fields.items()) answer.extras.push_back({name, extra});
    }
    if (!value || !is_reward(*value)) {
      throw Error("the program answered ", excerpt(line),
                  ", which is neither a finite number nor a JSON object with one as \"reward\"");
    }
    answer.reward = value->get<double>();
    return answer;
  }

  std::optional<detail::ProgramPool> programs_;
};

}  // namespace

std::unique_ptr<Reward> make(const ProgramOptions& options, const std::string& name) {
  require_input(!options.command.empty(), "the command is empty");
  if (options.python) return detail::make_python_reward(options, name);
  return std::make_unique<ProgramReward>(options, name);
}

}  // namespace ebb::rewards
