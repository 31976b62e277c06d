#include <atomic>
#include <future>

#include "core/log.h"
#include "core/stop_signal.h"
#include "rewards/line_program.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

struct Answer {
  double reward = 0;
  Json extras = Json::object();
  std::optional<std::string> failure;
};

/// Programs also write an "error" to say that there was none, or to measure one.
bool is_failure(const Json& error) {
  if (error.is_string()) return !error.get<std::string>().empty();
  return error.is_structured() || error == true;
}

Answer read_answer(const std::string& line) {
  std::optional<Json> value = parse_reply(line);
  Answer answer;
  if (value && value->is_object()) {
    if (const auto error = value->find("error"); error != value->end() && is_failure(*error)) {
      throw Error("the program reported an error: ",
                  excerpt(error->is_string() ? error->get<std::string>() : line));
    }
    answer.extras = std::move(*value);
    const char* key = answer.extras.contains("reward") ? "reward" : "score";
    value = std::move(answer.extras[key]);
    answer.extras.erase(key);
  }
  if (!value || !is_reward(*value)) {
    throw Error("the program answered ", excerpt(line),
                ", which is neither a finite number nor a JSON object with one as \"reward\"");
  }
  answer.reward = value->get<double>();
  return answer;
}

std::string line_for(const RewardQuery& query) {
  return json_line({{"prompt", query.prompt},
                    {"response", query.response},
                    {"label", query.label},
                    {"columns", query.columns}});
}

/// What the workers share while they score one step's samples.
struct Step {
  const std::vector<RewardQuery>& queries;
  bool tolerates_failures;
  std::vector<Answer> answers;
  std::atomic<size_t> next = 0;
  std::atomic<int64_t> restarts = 0;
};

class ProgramReward : public Reward {
 public:
  ProgramReward(ProgramOptions options, std::string name);

  RewardScores score(const std::vector<RewardQuery>& queries) override {
    return score_all(queries, /*tolerates_failures=*/false);
  }
  RewardScores score_what_it_can(const std::vector<RewardQuery>& queries) override {
    return score_all(queries, /*tolerates_failures=*/true);
  }

 private:
  /// Empty after a failure, until it is needed again.
  using Worker = std::unique_ptr<LineProgram>;

  RewardScores score_all(const std::vector<RewardQuery>& queries, bool tolerates_failures);
  void take_samples(Worker& worker, Step& step) const;
  std::string ask_with_restarts(Worker& worker, Step& step, size_t sample) const;

  ProgramOptions options_;
  std::string name_;
  std::vector<Worker> workers_;
};

ProgramReward::ProgramReward(ProgramOptions options, std::string name)
    : options_(std::move(options)), name_(std::move(name)) {
  require_input(!options_.command.empty(), "the command is empty");
  require_input(options_.workers > 0, "workers must be 1 or more");
  try {
    while (std::ssize(workers_) < options_.workers) {
      workers_.push_back(std::make_unique<LineProgram>(options_));
    }
    for (const Worker& worker : workers_) worker->wait_until_ready();
  } catch (const Error& error) {
    throw InputError("the command did not start: ", error.what());
  }
}

RewardScores ProgramReward::score_all(const std::vector<RewardQuery>& queries,
                                      bool tolerates_failures) {
  Step step = {.queries = queries,
               .tolerates_failures = tolerates_failures,
               .answers = std::vector<Answer>(queries.size())};
  std::vector<std::future<void>> threads;
  threads.reserve(workers_.size());
  for (Worker& worker : workers_) {
    threads.push_back(std::async(std::launch::async, [&] { take_samples(worker, step); }));
  }
  for (std::future<void>& thread : threads) thread.get();

  RewardScores scores;
  ExtraMeans extras;
  for (const Answer& answer : step.answers) {
    if (answer.failure) scores.failures[scores.rewards.size()] = *answer.failure;
    scores.rewards.push_back(answer.reward);
    for (const auto& [name, value] : answer.extras.items()) extras.add(name, value);
  }
  scores.extras = extras.means();
  return scores;
}

void ProgramReward::take_samples(Worker& worker, Step& step) const {
  for (size_t sample = step.next++; sample < step.queries.size(); sample = step.next++) {
    try {
      step.answers[sample] = read_answer(ask_with_restarts(worker, step, sample));
    } catch (const Error& error) {
      const std::string failure =
          concat(name_, ": ", describe_sample(step.queries, sample), ": ", error.what());
      if (step.tolerates_failures && StopSignal::pending() == 0) {
        step.answers[sample].failure = failure;
        continue;
      }
      step.next = step.queries.size();  // The other workers take no more.
      throw Error(failure);
    }
  }
}

/// A worker that has crashed, hung or written out of turn is ended. One whose answer only reports
/// a failure is still in step with its input, and is kept.
std::string ProgramReward::ask_with_restarts(Worker& worker, Step& step, size_t sample) const {
  const std::string line = line_for(step.queries[sample]);
  while (true) {
    StopSignal::throw_if_pending();
    try {
      if (!worker) {
        worker = std::make_unique<LineProgram>(options_);
        worker->wait_until_ready();
      }
      return worker->ask(line);
    } catch (const PassingError& error) {
      worker.reset();
      const int64_t restart = ++step.restarts;
      require(restart <= options_.retries, error.what(),
              "; no restart is left in this step (retries: ", options_.retries, ")");
      log::warning(name_, ": ", describe_sample(step.queries, sample), ": ", error.what(),
                   "; restart ", restart, " of ", options_.retries);
    } catch (const Error&) {
      worker.reset();
      throw;
    }
  }
}

}  // namespace

std::unique_ptr<Reward> make(const ProgramOptions& options, const std::string& name) {
  return std::make_unique<ProgramReward>(options, name);
}

}  // namespace ebb::rewards
