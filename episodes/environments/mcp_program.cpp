// An MCP server that Ebb starts, and that reads its standard input.

#include "episodes/environments/mcp_protocol.h"
#include "episodes/environments/program_session.h"
#include "episodes/environments/source_kinds.h"

namespace ebb::detail {
namespace {

/// Ebb declares no capability, so a ping is the only request that it serves.
std::optional<Json> reply_to_server(const Json& message) {
  if (!message.contains("method")) return std::nullopt;
  if (!message.contains("id")) return Json();
  Json reply = {{"jsonrpc", "2.0"}, {"id", message["id"]}};
  if (message["method"] == "ping") {
    reply["result"] = Json::object();
  } else {
    reply["error"] = {{"code", -32601}, {"message", "Method not found"}};
  }
  return reply;
}

Json shake_hands(SharedProgram& server) {
  // The ids of later requests count from 1, and no id may be used twice.
  int64_t id = int64_t{1} << 52;
  const McpAsk ask = [&](Json request) {
    request["id"] = ++id;
    return server.ask(request);
  };
  initialize_mcp(ask, [&](const Json& message, const std::string&) { server.tell(message); });
  return list_mcp_tools(ask);
}

class McpProgram : public McpTools {
 public:
  McpProgram(const SourceSettings& settings, std::stop_token cancellation)
      : supervisor_(settings,
                    {.handshake = shake_hands,
                     .ping = mcp_message("ping"),
                     .reply_to_unasked = reply_to_server},
                    std::move(cancellation)) {}

  const SourceSettings& settings() const override { return supervisor_.settings(); }

  Json ask(Json request) override {
    request["id"] = supervisor_.next_id();
    return ProgramSession(supervisor_).ask(std::move(request));
  }

 private:
  const Json& schemas() const override { return supervisor_.description(); }

  ProgramSupervisor supervisor_;
};

}  // namespace

std::unique_ptr<ToolSource> start_mcp_program(const SourceSettings& settings,
                                              std::stop_token cancellation) {
  require(settings.headers.empty(), "headers are for an MCP server that has a URL");
  return std::make_unique<McpProgram>(settings, std::move(cancellation));
}

}  // namespace ebb::detail
