#include "episodes/environments/mcp_protocol.h"

#include "core/text.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

/// The last version with a handshake. A server may answer with an earlier one, and tools are listed
/// and called alike in all of them.
constexpr const char* kVersion = "2025-11-25";
constexpr int kMaxPages = 1000;

/// The field, or null if `object` lacks it or is no object.
Json field(const Json& object, const char* name) {
  return object.contains(name) ? object[name] : Json();
}

Json result_of(const Json& response, const char* method, const char* needed, Json::value_t type) {
  Json result = field(response, "result");
  if (field(result, needed).type() == type) return result;
  throw Error("the server answered ", method, " with ",
              rewards::excerpt(rewards::json_line(response)));
}

class McpSession : public ToolSession {
 public:
  explicit McpSession(McpTools& server) : server_(server) {}

  ToolResult call(const std::string& name, const Json& arguments) override {
    const Json response = server_.ask(mcp_call(name, arguments));
    const Json error = field(response, "error");
    if (error.is_null()) return read_mcp_result(field(response, "result"));
    return {.text = text_or_json(error.contains("message") ? error["message"] : error),
            .failed = true};
  }

 private:
  McpTools& server_;
};

}  // namespace

Json mcp_message(const std::string& method, Json params) {
  return {{"jsonrpc", "2.0"}, {"method", method}, {"params", std::move(params)}};
}

Json mcp_call(const std::string& name, const Json& arguments) {
  return mcp_message("tools/call", {{"name", name}, {"arguments", arguments}});
}

std::string initialize_mcp(const McpAsk& ask,
                           const std::function<void(const Json&, const std::string&)>& tell) {
  const Json response =
      ask(mcp_message("initialize", {{"protocolVersion", kVersion},
                                     {"capabilities", Json::object()},
                                     {"clientInfo", {{"name", "ebb"}, {"version", "1"}}}}));
  auto version = result_of(response, "initialize", "protocolVersion", Json::value_t::string)
                     .at("protocolVersion")
                     .get<std::string>();
  tell(mcp_message("notifications/initialized"), version);
  return version;
}

Json list_mcp_tools(const McpAsk& ask) {
  Json schemas = Json::array();
  Json params = Json::object();
  for (int page = 0; page < kMaxPages; ++page) {
    const Json result = result_of(ask(mcp_message("tools/list", params)), "tools/list", "tools",
                                  Json::value_t::array);
    for (const Json& tool : result["tools"]) {
      const Json description = field(tool, "description");
      // OpenEnv may spell the key in Python's way.
      const char* parameters = tool.contains("input_schema") ? "input_schema" : "inputSchema";
      schemas.push_back({{"type", "function"},
                         {"function",
                          {{"name", field(tool, "name")},
                           {"description", description.is_null() ? "" : text_or_json(description)},
                           {"parameters", field(tool, parameters)}}}});
    }
    params["cursor"] = field(result, "nextCursor");
    if (!params["cursor"].is_null()) continue;
    require(!schemas.empty(), "the server has no tools");
    require_tools(schemas);
    return schemas;
  }
  throw Error("the server's list of tools has more than ", kMaxPages, " pages");
}

ToolResult read_mcp_result(const Json& result) {
  const Json content = field(result, "content");
  if (!content.is_array()) {
    throw CallFailure(CallFailure::Kind::kBroken,
                      "the result " + rewards::excerpt(text_or_json(result)) + " has no content");
  }
  std::vector<std::string> texts;
  for (const Json& block : content) {
    const Json text = field(block.contains("resource") ? block["resource"] : block, "text");
    if (text.is_null() && field(block, "type") != "resource_link") {
      return {.text = "the result holds more than text, and the policy reads only text",
              .failed = true};
    }
    texts.push_back(text_or_json(text.is_null() ? block : text));
  }
  const Json structured = field(result, "structuredContent");
  if (texts.empty() && !structured.is_null()) texts.push_back(text_or_json(structured));
  return {.text = join(texts, "\n"),
          .failed = field(result, "isError") == true || field(result, "is_error") == true};
}

std::vector<Tool> McpTools::tools() const {
  std::vector<Tool> tools;
  for (const Json& schema : schemas()) tools.push_back({schema, settings().key});
  return tools;
}

std::unique_ptr<ToolSession> McpTools::open(const EpisodeStart& /*start*/) {
  return std::make_unique<McpSession>(*this);
}

}  // namespace ebb::detail
