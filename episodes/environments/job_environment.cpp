// Joins a job's tools and its environment into one Environment.

#include <algorithm>
#include <map>

#include "episodes/environments/source_kinds.h"
#include "episodes/environments/tool_runner.h"

namespace ebb::detail {
namespace {

using Kind = SourceSettings::Kind;

/// What all the sessions of a job share.
struct Sources {
  struct Route {
    size_t source;  ///< An index into `tool_sources`.
    Tool tool;
  };

  EnvironmentSettings settings;
  std::vector<std::unique_ptr<ToolSource>> tool_sources;
  std::map<std::string, Route> routes;  ///< The job's tools, by name.
  std::vector<std::string> names;       ///< Their names, in the job's order.
  std::unique_ptr<EnvironmentSource> environment;
};

/// Puts the tool messages into the order of the calls that they answer, ahead of other messages.
void sort_by_call(Json& messages, const Json& calls) {
  const auto place = [&](const Json& message) {
    if (message.at("role") != "tool") return std::ssize(calls) + 1;
    const auto is_answered = [&](const Json& call) {
      return call.value("id", Json()) == message.value("tool_call_id", Json());
    };
    return std::find_if(calls.begin(), calls.end(), is_answered) - calls.begin();
  };
  std::ranges::stable_sort(messages.get_ref<Json::array_t&>(), {}, place);
}

class JobSession : public Session {
 public:
  JobSession(const Sources& sources, EpisodeStart start, std::stop_token cancellation)
      : sources_(sources), start_(std::move(start)), cancellation_(std::move(cancellation)) {
    for (const auto& source : sources.tool_sources) tools_.push_back(source->open(start_));
    if (sources.environment) environment_ = sources.environment->open(start_);
  }

  Opening reset() override {
    throw_if_cancelled(cancellation_);
    Opening opening;
    if (environment_) opening = in_source("environment", [&] { return environment_->reset(); });
    offered_ = sources_.names;
    Json tools = Json::array();
    for (const std::string& name : sources_.names) {
      tools.push_back(sources_.routes.at(name).tool.schema);
    }
    for (Json& tool : opening.tools) {
      const auto name = tool.at("function").at("name").get<std::string>();
      require(!sources_.routes.contains(name), "environment: its tool '", name,
              "' has the name of one of the job's tools");
      offered_.push_back(name);
      tools.push_back(std::move(tool));
    }
    opening.tools = std::move(tools);
    return opening;
  }

  Observation step(const Action& action) override {
    throw_if_cancelled(cancellation_);
    if (sources_.names.empty() && !environment_) return {.done = true};
    if (offered_.empty() && environment_) {
      // Without tools, what looks like a call is only text.
      Action plain = action;
      if (!sources_.environment->takes_any_call()) plain.message.erase("tool_calls");
      return step_environment(plain);
    }
    const Json calls = calls_in(action.message);
    std::vector<ToolJob> jobs;
    Json other_calls = Json::array();
    for (const Json& call : calls) {
      const auto route = sources_.routes.find(name_of_call(call));
      if (route != sources_.routes.end()) {
        const auto& [source, tool] = route->second;
        if (action.is_last) continue;
        jobs.push_back({call, tools_[source].get(), &sources_.tool_sources[source]->settings(),
                        tool.is_stateful});
      } else if (is_for_environment(name_of_call(call))) {
        other_calls.push_back(call);
      } else {
        jobs.push_back({call});
      }
    }
    Observation observation = in_source("tools", [&] { return run_tools(jobs, offered_); });
    const bool has_no_call = calls.empty() && action.unparsed_calls.empty();
    observation.done = has_no_call;
    if (environment_ && (has_no_call || !other_calls.empty())) {
      Action rest = action;
      if (!calls.empty()) rest.message["tool_calls"] = std::move(other_calls);
      Observation answer = step_environment(rest);
      for (Json& message : answer.reply) observation.reply.push_back(std::move(message));
      observation.reward += answer.reward;
      observation.tool_errors += answer.tool_errors;
      observation.done = answer.done;
    }
    for (const std::string& fault : action.unparsed_calls) report_unparsed_call(fault, observation);
    if (!has_no_call) sort_by_call(observation.reply, calls);
    return observation;
  }

  double finish() override {
    throw_if_cancelled(cancellation_);
    double reward = 0;
    for (size_t i = 0; i < tools_.size(); ++i) {
      reward +=
          in_source(sources_.tool_sources[i]->settings().key, [&] { return tools_[i]->finish(); });
    }
    if (environment_) reward += in_source("environment", [&] { return environment_->finish(); });
    return reward;
  }

 private:
  bool is_for_environment(const std::string& name) const {
    return environment_ &&
           (sources_.environment->takes_any_call() || std::ranges::count(offered_, name) > 0);
  }

  Observation step_environment(const Action& action) {
    return in_source("environment", [&] { return environment_->step(action); });
  }

  const Sources& sources_;
  EpisodeStart start_;
  std::stop_token cancellation_;
  std::vector<std::unique_ptr<ToolSession>> tools_;
  std::unique_ptr<Session> environment_;
  std::vector<std::string> offered_;  ///< The names of all the tools of the episode.
};

class JobEnvironment : public Environment {
 public:
  explicit JobEnvironment(const EnvironmentSettings& settings) : sources_{.settings = settings} {
    for (std::span<const SourceSettings> rest = sources_.settings.tools; !rest.empty();) {
      size_t count = 1;
      while (count < rest.size() && can_share_process(rest[0], rest[count])) ++count;
      add_tools(start_source(rest[0].key, [&] { return start_tools(rest.first(count)); }));
      rest = rest.subspan(count);
    }
    if (!settings.environment) return;
    const std::string& key = settings.environment->key;
    sources_.environment = start_source(key, [&] { return start_environment(); });
    for (const Tool& tool : sources_.environment->tools()) refuse_namesake(tool);
    if (sources_.environment->is_raw_text() && !settings.tools.empty()) {
      throw SettingError(key, "it answers with raw text, so the job cannot also have tools");
    }
  }

  std::unique_ptr<Session> open(EpisodeStart start) override {
    return std::make_unique<JobSession>(sources_, std::move(start), cancellation_.get_token());
  }

  bool is_stateful() const override {
    return sources_.environment || std::ranges::any_of(sources_.routes, [](const auto& route) {
             return route.second.tool.is_stateful;
           });
  }

  void cancel() override { cancellation_.request_stop(); }

 private:
  std::unique_ptr<ToolSource> start_tools(std::span<const SourceSettings> entries) const {
    const std::stop_token token = cancellation_.get_token();
    if (entries[0].kind == Kind::kMcpProgram) return start_mcp_program(entries[0], token);
    if (entries[0].kind == Kind::kMcpServer) return connect_mcp_server(entries[0], token);
    return start_python_tools(entries, token);
  }

  std::unique_ptr<EnvironmentSource> start_environment() const {
    const SourceSettings& settings = *sources_.settings.environment;
    const std::stop_token token = cancellation_.get_token();
    if (settings.kind == Kind::kPython) return start_python_environment(settings, token);
    if (settings.kind == Kind::kOpenEnv) return connect_openenv(settings, token);
    return start_environment_program(settings, token);
  }

  void add_tools(std::unique_ptr<ToolSource> source) {
    for (const Tool& tool : source->tools()) {
      refuse_namesake(tool);
      sources_.names.push_back(tool.name());
      sources_.routes.emplace(tool.name(), Sources::Route{sources_.tool_sources.size(), tool});
    }
    sources_.tool_sources.push_back(std::move(source));
  }

  void refuse_namesake(const Tool& tool) const {
    const auto earlier = sources_.routes.find(tool.name());
    if (earlier == sources_.routes.end()) return;
    throw SettingError(tool.key, concat("its tool '", tool.name(), "' has the name of a tool of ",
                                        earlier->second.tool.key));
  }

  std::stop_source cancellation_;
  Sources sources_;
};

}  // namespace

std::unique_ptr<Environment> make_environment(const EnvironmentSettings& settings) {
  return std::make_unique<JobEnvironment>(settings);
}

}  // namespace ebb::detail
