#include "episodes/agent_program.h"

#include "episodes/environments/program_session.h"

namespace ebb::detail {
namespace {

class LineAgent : public AgentProgram {
 public:
  explicit LineAgent(const SourceSettings& settings)
      : supervisor_(settings, {.id_field = "episode"}, cancellation_.get_token()) {}

  double run(const EpisodeStart& start, const AgentAccess& access) override {
    const Json request = {{"episode", start.id},         {"record", start.record},
                          {"prompt", start.prompt},      {"label", start.label},
                          {"base_url", access.base_url}, {"api_key", access.api_key},
                          {"model", access.model}};
    return in_source(supervisor_.settings().key, [&] {
      const Json answer = ProgramSession(supervisor_).ask(request, [&](Json& again) {
        if (access.on_restart) again["api_key"] = access.on_restart();
      });
      throw_reported_error(answer);
      require(!answer.value("reward", Json()).is_null(),
              "the program's answer has neither 'reward' nor 'error'");
      return reward_in(answer);
    });
  }

  void cancel() override { cancellation_.request_stop(); }

 private:
  std::stop_source cancellation_;
  ProgramSupervisor supervisor_;
};

}  // namespace

std::unique_ptr<AgentProgram> start_agent(const AgentSettings& settings) {
  return start_source(settings.source.key,
                      [&] { return std::make_unique<LineAgent>(settings.source); });
}

}  // namespace ebb::detail
