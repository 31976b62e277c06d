#pragma once

#include <memory>

#include "episodes/environments/source.h"

namespace ebb::detail {

/// A connection on which each message gets one in answer. One thread uses it at a time. Its
/// destructor closes it, and does not wait.
class WebSocket {
 public:
  virtual ~WebSocket() = default;

  /// Throws a CallFailure, after which the connection is of no further use.
  virtual std::string exchange(std::string message, double seconds) = 0;
};

/// Opens WebSockets to one server. It has one thread for all of them, which also answers the
/// server's pings while no episode waits. It must outlive its connections.
class WebSocketClient {
 public:
  /// `url` starts with http:// or https://. `CURL_CA_BUNDLE` names the certificates to trust.
  WebSocketClient(const std::string& url, const std::vector<std::string>& headers,
                  std::stop_token cancellation);
  ~WebSocketClient();

  /// It does not block: a failure to connect is thrown by the first exchange.
  std::unique_ptr<WebSocket> connect();

  struct Shared;

 private:
  std::unique_ptr<Shared> shared_;
};

}  // namespace ebb::detail
