// An environment that is a user's program. docs/environments.md describes its protocol.

#include "episodes/environments/program_session.h"
#include "episodes/environments/source_kinds.h"

namespace ebb::detail {
namespace {

class ProgramEpisode : public Session {
 public:
  ProgramEpisode(ProgramSupervisor& supervisor, const EpisodeStart& start)
      : settings_(supervisor.settings()),
        start_(start),
        session_(supervisor,
                 ProgramSession::State{.close = {{"episode", start.id}, {"type", "close"}}}) {}

  Opening reset() override {
    const Json answer = ask("reset", "record", start_.record);
    Opening opening;
    opening.prompt = answer.value("messages", Json());
    if (!opening.prompt.is_null()) require_messages(opening.prompt);
    opening.tools = list_in(answer, "tools");
    require_tools(opening.tools);
    return opening;
  }

  Observation step(const Action& action) override {
    const Json answer = ask("step", "message", action.message);
    Observation observation;
    observation.reply = list_in(answer, "messages");
    require_messages(observation.reply);
    require_small_reply(observation.reply, settings_);
    observation.reward = reward_in(answer);
    const Json done = answer.value("done", Json(false));
    require(done.is_boolean(), "expected true or false for 'done', got ", done.type_name());
    observation.done = done.get<bool>();
    return observation;
  }

 private:
  static Json list_in(const Json& answer, const char* field) {
    const Json list = answer.value(field, Json());
    return list.is_null() ? Json::array() : list;
  }

  Json ask(const char* type, const char* field, const Json& value) {
    Json answer = session_.ask({{"episode", start_.id}, {"type", type}, {field, value}});
    throw_reported_error(answer);
    return answer;
  }

  const SourceSettings& settings_;
  const EpisodeStart& start_;
  ProgramSession session_;
};

class EnvironmentProgram : public EnvironmentSource {
 public:
  EnvironmentProgram(const SourceSettings& settings, std::stop_token cancellation)
      : supervisor_(settings, {.id_field = "episode"}, std::move(cancellation)) {}

  std::unique_ptr<Session> open(const EpisodeStart& start) override {
    return std::make_unique<ProgramEpisode>(supervisor_, start);
  }

  bool takes_any_call() const override { return true; }

 private:
  ProgramSupervisor supervisor_;
};

}  // namespace

std::unique_ptr<EnvironmentSource> start_environment_program(const SourceSettings& settings,
                                                             std::stop_token cancellation) {
  return std::make_unique<EnvironmentProgram>(settings, std::move(cancellation));
}

}  // namespace ebb::detail
