#pragma once

#include "episodes/environments/server_access.h"
#include "episodes/environments/web_socket.h"

namespace ebb::detail {

/// One episode's WebSocket to an OpenEnv server. It waits while the server is full. If the
/// connection breaks, it opens another and repeats the episode's earlier messages there.
class OpenEnvSession {
 public:
  OpenEnvSession(const SourceSettings& settings, WebSocketClient& client, ServerAccess& access)
      : settings_(settings), client_(client), access_(access) {}

  /// Returns the server's message, which has a `type` and an object as its `data`.
  Json ask(const std::string& type, const Json& data);

 private:
  struct Exchange {
    std::string request;
    size_t answer_hash;
  };

  Json attempt(const std::string& request);
  Json exchange(const std::string& request);

  const SourceSettings& settings_;
  WebSocketClient& client_;
  ServerAccess& access_;
  ServerAccess::Slot slot_{nullptr, nullptr};
  std::unique_ptr<WebSocket> socket_;
  std::vector<Exchange> history_;
};

}  // namespace ebb::detail
