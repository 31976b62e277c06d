// An environment that is an OpenEnv server. docs/environments.md describes how a turn becomes an
// action, and an observation a message.

#include <limits>

#include "episodes/environments/http_connection.h"
#include "episodes/environments/mcp_protocol.h"
#include "episodes/environments/openenv_session.h"
#include "episodes/environments/source_kinds.h"
#include "episodes/environments/tool_runner.h"
#include "rewards/http_client.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

/// How the policy acts.
struct ActionForm {
  enum class Kind { kText, kStepTool, kMcpTools };

  Kind kind = Kind::kText;
  std::string field;  ///< The action's field that gets the turn's text.
  Json step_tool;
};

ActionForm choose_form(Json schema, const std::optional<std::string>& wanted) {
  Json& fields = schema["properties"];
  require(fields.is_object(), "the schema of the server's actions has no properties");
  fields.erase("metadata");
  if (wanted) {
    require(fields.contains(*wanted), "action_field: an action has no field '", *wanted, "'");
    return {.field = *wanted};
  }
  if (fields.empty() || (fields.contains("tool_name") && fields.contains("arguments"))) {
    return {.kind = ActionForm::Kind::kMcpTools};
  }
  const Json& first = fields.front();
  if (fields.size() == 1 && first.contains("type") && first["type"] == "string" &&
      !first.contains("enum")) {
    return {.field = fields.begin().key()};
  }
  for (const char* key : {"title", "description"}) schema.erase(key);
  const Json function = {{"name", "step"},
                         {"description", "Takes an action in the environment."},
                         {"parameters", std::move(schema)}};
  return {.kind = ActionForm::Kind::kStepTool,
          .step_tool = {{"type", "function"}, {"function", function}}};
}

/// The server's URL for HTTP, with `path` in the place of any `/ws`.
std::string url_of(std::string url, const std::string& path) {
  require(url.starts_with("ws://") || url.starts_with("wss://") || is_http_url(url),
          "the url must start with ws://, wss://, http:// or https://");
  if (url.starts_with("ws")) url.replace(0, 2, "http");
  const size_t query = std::min(url.find('?'), url.size());
  std::string base = url.substr(0, query);
  if (base.ends_with('/')) base.pop_back();
  if (base.ends_with("/ws") && !base.ends_with("//ws")) base.resize(base.size() - 3);
  return base + path + url.substr(query);
}

/// The text of an answer of the type `error`.
std::string error_in(const Json& data) {
  std::string text = text_or_json(data.value("message", Json("")));
  for (const Json& fault : data.value("errors", Json::array())) {
    if (!fault.contains("loc") || !fault.contains("msg")) continue;
    text += "; " + text_or_json(fault["loc"]) + ": " + text_or_json(fault["msg"]);
  }
  return text;
}

/// Adds the first observation to the prompt's last message if that is the user's.
Json prompt_with(const Json& prompt, const std::string& text) {
  Json messages = prompt.is_array() ? prompt : Json::array();
  if (prompt.is_string()) messages.push_back({{"role", "user"}, {"content", prompt}});
  if (text.empty()) return messages.empty() ? Json() : messages;
  if (messages.empty() || messages.back()["role"] != "user" ||
      !messages.back()["content"].is_string()) {
    messages.push_back({{"role", "user"}, {"content", ""}});
  }
  auto& content = messages.back()["content"].get_ref<std::string&>();
  content += (content.empty() ? "" : "\n\n") + text;
  return messages;
}

class OpenEnvEpisode : public Session, private ToolSession {
 public:
  OpenEnvEpisode(const SourceSettings& settings, const ActionForm& form, WebSocketClient& client,
                 ServerAccess& access, const EpisodeStart& start)
      : settings_(settings), form_(form), start_(start), session_(settings, client, access) {}

  Opening reset() override {
    Json arguments = start_.record.is_object() ? start_.record : Json::object();
    arguments.update(settings_.reset_arguments);
    if (arguments["seed"].is_null()) {
      arguments["seed"] = static_cast<uint64_t>(start_.id) % std::numeric_limits<int32_t>::max();
    }
    const Json answer = session_.ask("reset", arguments);
    require(answer["type"] != "error", "reset has failed: ", error_in(answer["data"]));
    Opening opening;
    opening.prompt = prompt_with(start_.prompt, observation_text(answer["data"]));
    if (form_.kind == ActionForm::Kind::kStepTool) opening.tools.push_back(form_.step_tool);
    if (form_.kind == ActionForm::Kind::kMcpTools) {
      opening.tools = list_mcp_tools([&](Json request) {
        request["id"] = 1;
        return Json(session_.ask("mcp", request)["data"]);
      });
    }
    return opening;
  }

  Observation step(const Action& action) override {
    Observation observation;
    if (form_.kind == ActionForm::Kind::kText) {
      const Json content = action.message.value("content", Json());
      const ToolResult result = act({{form_.field, content.is_null() ? Json("") : content}});
      observation.reply.push_back(
          {{"role", "user"}, {"content", (result.failed ? "Error: " : "") + result.text}});
      require_small_reply(observation.reply, settings_);
      observation.reward = result.reward;
      observation.tool_errors = result.failed ? 1 : 0;
    } else {
      observation = run_own_tools(action, *this, settings_);
    }
    observation.done |= is_done_;
    return observation;
  }

 private:
  ToolResult call(const std::string& name, const Json& arguments) override {
    if (is_done_) return {.text = "the episode has ended", .failed = true};
    // The server is the environment, so its death is no mere failure of a tool.
    try {
      if (form_.kind == ActionForm::Kind::kStepTool) return act(arguments);
      return act({{"type", "call_tool"}, {"tool_name", name}, {"arguments", arguments}});
    } catch (const CallFailure& failure) {
      throw Error(failure.what());
    }
  }

  ToolResult act(const Json& action) {
    const Json answer = session_.ask("step", action);
    const Json& data = answer["data"];
    if (answer["type"] == "error") {
      const Json code = data.value("code", Json());
      const bool is_call = form_.kind != ActionForm::Kind::kText;
      require(code == "VALIDATION_ERROR" || (is_call && code == "EXECUTION_ERROR"),
              "step has failed: ", error_in(data));
      return {.text = error_in(data), .failed = true};
    }
    is_done_ = data.value("done", Json()) == true;
    ToolResult result = read_observation(data);
    result.reward = reward_in(data);
    return result;
  }

  ToolResult read_observation(const Json& data) const {
    const Json observation = data.value("observation", Json());
    if (form_.kind != ActionForm::Kind::kMcpTools || !observation.contains("result")) {
      return {.text = observation_text(data)};
    }
    const Json error = observation.value("error", Json());
    if (error.is_object()) return {.text = error_in(error), .failed = true};
    const Json& result = observation["result"];
    return result.contains("content") ? read_mcp_result(result) : ToolResult{text_or_json(result)};
  }

  std::string observation_text(const Json& data) const {
    Json fields = data.value("observation", Json());
    require(fields.is_object(), "the server's answer has no observation");
    if (const auto& wanted = settings_.observation_field) {
      require(fields.contains(*wanted), "observation_field: an observation has no field '", *wanted,
              "'");
      return fields[*wanted].is_null() ? "" : text_or_json(fields[*wanted]);
    }
    fields.erase("metadata");
    if (fields.empty()) return "";
    return text_or_json(fields.size() == 1 ? fields.front() : fields);
  }

  const SourceSettings& settings_;
  const ActionForm& form_;
  const EpisodeStart& start_;
  OpenEnvSession session_;
  bool is_done_ = false;
};

class OpenEnvServer : public EnvironmentSource {
 public:
  OpenEnvServer(SourceSettings settings, const std::stop_token& cancellation)
      : settings_(std::move(settings)),
        access_(settings_, cancellation),
        client_(url_of(settings_.url, "/ws"), settings_.headers, cancellation) {
    require_headers(settings_.headers);
    const std::string url = url_of(settings_.url, "/schema");
    const Json schema = in_source(printable_url(url), [&] {
      const HttpAnswer answer =
          HttpConnection(cancellation)
              .send("GET", url, settings_.headers, "", settings_.start_seconds);
      require_success(answer);
      const Json schemas = rewards::parse_reply(answer.body).value_or(Json());
      require(schemas.contains("action") && schemas["action"].is_object(), "the reply ",
              rewards::excerpt(answer.body), " has no schema of an action");
      return schemas["action"];
    });
    form_ = choose_form(schema, settings_.action_field);
  }

  std::unique_ptr<Session> open(const EpisodeStart& start) override {
    return std::make_unique<OpenEnvEpisode>(settings_, form_, client_, access_, start);
  }

  std::vector<Tool> tools() const override {
    if (form_.step_tool.is_null()) return {};
    return {Tool{form_.step_tool, settings_.key}};
  }

 private:
  SourceSettings settings_;
  ServerAccess access_;
  WebSocketClient client_;
  ActionForm form_;
};

}  // namespace

std::unique_ptr<EnvironmentSource> connect_openenv(const SourceSettings& settings,
                                                   const std::stop_token& cancellation) {
  return std::make_unique<OpenEnvServer>(settings, cancellation);
}

}  // namespace ebb::detail
