// The messages of the Model Context Protocol, whichever transport carries them.
#pragma once

#include <functional>

#include "episodes/environments/source.h"

namespace ebb::detail {

/// A JSON-RPC request without its id, which is also the form of a notification.
Json mcp_message(const std::string& method, Json params = Json::object());

Json mcp_call(const std::string& name, const Json& arguments);

/// Gives a request an id, and returns the server's response.
using McpAsk = std::function<Json(Json request)>;

/// Opens a session, and returns the protocol's version. `tell` sends a notification.
std::string initialize_mcp(
    const McpAsk& ask, const std::function<void(const Json&, const std::string& version)>& tell);

/// All the pages of the server's tools, in OpenAI's form.
Json list_mcp_tools(const McpAsk& ask);

/// What the policy reads of the `result` of a call.
ToolResult read_mcp_result(const Json& result);

/// The tools of an MCP server, which has one session for all episodes.
class McpTools : public ToolSource {
 public:
  std::vector<Tool> tools() const override;
  std::unique_ptr<ToolSession> open(const EpisodeStart& start) override;

  /// Gives a request an id, and returns the server's response. Many threads may ask at once.
  virtual Json ask(Json request) = 0;

 protected:
  /// The result of `list_mcp_tools`.
  virtual const Json& schemas() const = 0;
};

}  // namespace ebb::detail
