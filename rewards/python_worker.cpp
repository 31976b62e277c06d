#include "rewards/python_worker.h"

#include "rewards/replies.h"

namespace ebb::detail {
namespace {

/// One answer may cover all the samples of a step.
constexpr size_t kMaxAnswerBytes = size_t{256} << 20;

Json read_reply(const std::string& line) {
  std::optional<Json> reply = rewards::parse_reply(line);
  if (!reply || !reply->is_object()) {
    throw Error("the interpreter wrote ", rewards::excerpt(line), ", which is not the worker's");
  }
  if (reply->contains("error")) throw Error(python_failure((*reply)["error"]));
  return std::move(*reply);
}

}  // namespace

PythonWorkers::PythonWorkers(const ProgramOptions& options, const std::string& kind,
                             const Json& settings, std::stop_token cancellation) {
  const PythonOptions& python = *options.python;
  ProgramOptions interpreter = options;
  interpreter.command.insert(interpreter.command.end(), {"-c", std::string(python_bootstrap())});
  const Json load = {{"kind", kind},
                     {"file", python.file.string()},
                     {"name", python.function},
                     {"settings", settings}};
  const auto setup = [this, load](rewards::LineProgram& worker) {
    read_reply(worker.ask(rewards::json_line(python_modules())));
    Json description = read_reply(worker.ask(rewards::json_line(load)));
    std::call_once(described_, [&] { description_ = std::move(description); });
  };
  try {
    pool_.emplace(std::move(interpreter),
                  rewards::LineProgram::Limits{kMaxAnswerBytes, std::move(cancellation)}, setup);
  } catch (const Error& error) {
    throw InputError("cannot load ", python.file.string(), ":", python.function, " with ",
                     options.command.front(), ": ", error.what());
  }
}

Json PythonWorkers::ask(size_t worker, const Json& request, const std::string& context) {
  return read_reply(pool_->ask(worker, rewards::json_line(request), context));
}

std::string python_failure(const Json& error) {
  const std::string quoted = rewards::excerpt(error.get<std::string>(), 600);
  return quoted.substr(1, quoted.size() - 2);
}

}  // namespace ebb::detail
