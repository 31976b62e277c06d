// An environment that is a Python class in TRL's or OpenRLHF's form.

#include "episodes/environments/python_host.h"
#include "episodes/environments/source_kinds.h"
#include "episodes/environments/tool_runner.h"

namespace ebb::detail {
namespace {

bool is_openrlhf(const ProgramSupervisor& host) {
  return host.description().at("form") == "openrlhf";
}

class PythonEpisode : public Session, private ToolSession {
 public:
  PythonEpisode(ProgramSupervisor& host, const EpisodeStart& start)
      : host_(host), start_(start), session_(host, python_state(start, /*must_repeat=*/true)) {}

  Opening reset() override {
    const Json answer = ask({{"type", "reset"},
                             {"record", start_.record},
                             {"label", start_.label},
                             {"prompt", start_.prompt},
                             {"prompt_text", start_.prompt_text}});
    return {.prompt = answer.at("prompt"), .tools = host_.description().at("tools")};
  }

  Observation step(const Action& action) override {
    if (!is_openrlhf(host_)) return run_own_tools(action, *this, host_.settings());
    const Json answer = ask({{"type", "step"}, {"text", action.text}, {"context", action.context}});
    require_small_reply(answer.at("reply"), host_.settings());
    return {.reply = answer.at("reply"), .reward = reward_in(answer), .done = answer.at("done")};
  }

  double finish() override {
    const bool has_reward = host_.description().at("has_final_reward");
    return has_reward ? reward_in(ask({{"type", "finish"}})) : 0;
  }

 private:
  ToolResult call(const std::string& name, const Json& arguments) override {
    return call_python(host_, session_, start_.id, name, arguments);
  }

  Json ask(Json request) {
    request["episode"] = start_.id;
    return ask_python(host_, session_, std::move(request));
  }

  ProgramSupervisor& host_;
  const EpisodeStart& start_;
  ProgramSession session_;
};

class PythonEnvironment : public EnvironmentSource {
 public:
  explicit PythonEnvironment(std::unique_ptr<ProgramSupervisor> host) : host_(std::move(host)) {}

  std::unique_ptr<Session> open(const EpisodeStart& start) override {
    return std::make_unique<PythonEpisode>(*host_, start);
  }

  std::vector<Tool> tools() const override {
    std::vector<Tool> tools;
    for (const Json& schema : host_->description().at("tools")) {
      tools.push_back({schema, host_->settings().key});
    }
    return tools;
  }

  bool is_raw_text() const override { return is_openrlhf(*host_); }

 private:
  std::unique_ptr<ProgramSupervisor> host_;
};

}  // namespace

std::unique_ptr<EnvironmentSource> start_python_environment(const SourceSettings& settings,
                                                            std::stop_token cancellation) {
  const PythonOptions& python = *settings.program.python;
  return std::make_unique<PythonEnvironment>(start_python_host(settings, "environment",
                                                               {{"file", python.file.string()},
                                                                {"name", python.function},
                                                                {"form", python.form},
                                                                {"kwargs", python.kwargs}},
                                                               std::move(cancellation)));
}

}  // namespace ebb::detail
