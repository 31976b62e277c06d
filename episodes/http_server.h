#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>

namespace ebb::detail {

struct HttpOptions {
  std::string host = "127.0.0.1";
  int port = 8000;  ///< With 0, the system chooses a free port.
  int64_t max_connections = 1024;
  /// How long a client may take to send a request's header, to send its body, or to take one write.
  int64_t client_timeout_seconds = 60;
};

/// One request and its response. A method that finds the client gone throws an exception, which
/// the handler must let pass.
class HttpExchange {
 public:
  virtual ~HttpExchange() = default;

  virtual std::string method() const = 0;
  virtual std::string path() const = 0;  ///< It has no query.
  virtual std::string authorization() const = 0;

  /// The body is not read until this call, so that a request can be refused first.
  virtual std::string read_body() = 0;

  /// Sends the whole response, with status 200.
  virtual void send_json(std::string json) = 0;

  /// Sends one line as a server-sent event. The stream ends when the handler returns.
  virtual void send_event(const std::string& data) = 0;

  virtual void throw_if_client_is_gone() = 0;
};

/// An HTTP/1.1 server with a thread for each connection, so that a handler may block. An ApiError
/// from the handler becomes the response, or the last event of a stream that has begun.
class HttpServer {
 public:
  using Handler = std::function<void(HttpExchange&)>;

  /// Takes the port, so that a wrong one is found early. Clients wait until `start` is called.
  explicit HttpServer(const HttpOptions& options);

  /// Closes the connections, and waits for the handlers that are running.
  ~HttpServer();

  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;

  void start(Handler handler);

  /// "http://127.0.0.1:8000".
  std::string url() const;

 private:
  class Listener;
  std::unique_ptr<Listener> listener_;
};

}  // namespace ebb::detail
