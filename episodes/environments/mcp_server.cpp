// An MCP server that is reached by Streamable HTTP.

#include <atomic>
#include <sstream>

#include "core/log.h"
#include "episodes/environments/http_connection.h"
#include "episodes/environments/mcp_protocol.h"
#include "episodes/environments/server_access.h"
#include "episodes/environments/source_kinds.h"
#include "rewards/http_client.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using Kind = CallFailure::Kind;
using Headers = std::vector<std::string>;

constexpr double kSecondsToEndSession = 1;

/// The data of each server-sent event.
std::vector<std::string> events_in(const std::string& stream) {
  std::vector<std::string> events(1);
  std::istringstream lines(stream);
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("data:")) events.back() += line.substr(5) + '\n';
    if ((line.empty() || line == "\r") && !events.back().empty()) events.emplace_back();
  }
  return events;
}

/// Finds the response among the notifications that may come before it.
Json response_in(const std::string& body, bool is_stream, const Json& id) {
  for (const std::string& text : is_stream ? events_in(body) : std::vector{body}) {
    std::optional<Json> message = rewards::parse_reply(text);
    if (message && message->contains("id") && (*message)["id"] == id &&
        !message->contains("method")) {
      return std::move(*message);
    }
  }
  // A server that shuts down ends its streams early.
  throw CallFailure(Kind::kBroken, "the reply " + rewards::excerpt(body) + " holds no response",
                    /*suspects=*/is_stream ? 1 : 0);
}

class McpServer : public McpTools {
 public:
  McpServer(SourceSettings settings, const std::stop_token& cancellation)
      : settings_(std::move(settings)),
        cancellation_(cancellation),
        access_(settings_, cancellation) {
    require_headers(settings_.headers);
    in_source(printable_url(settings_.url), [&] {
      HttpConnection connection(cancellation_);
      schemas_ = list_mcp_tools([&](Json request) { return post(connection, std::move(request)); });
    });
  }

  ~McpServer() override {
    if (!session_ || !has_session_id_) return;
    try {
      HttpConnection(std::stop_token())
          .send("DELETE", settings_.url, *session_, "", kSecondsToEndSession);
    } catch (const Error& error) {
      log::debug(settings_.key, ": cannot end the session: ", error.what());
    }
  }

  const SourceSettings& settings() const override { return settings_; }

  Json ask(Json request) override {
    const ServerAccess::Slot slot = access_.take_slot();
    const std::shared_ptr<HttpConnection> connection = borrow_connection();
    return access_.with_retries([&] { return post(*connection, request); });
  }

 private:
  const Json& schemas() const override { return schemas_; }

  /// The connection returns to the idle ones when it is dropped.
  std::shared_ptr<HttpConnection> borrow_connection() {
    const std::scoped_lock lock(idle_mutex_);
    if (idle_.empty()) idle_.push_back(std::make_unique<HttpConnection>(cancellation_));
    HttpConnection* connection = idle_.back().release();
    idle_.pop_back();
    return {connection, [this](HttpConnection* unused) {
              const std::scoped_lock lock(idle_mutex_);
              idle_.emplace_back(unused);
            }};
  }

  Json post(HttpConnection& connection, Json request) {
    const std::shared_ptr<const Headers> headers = session(connection);
    request["id"] = ++last_id_;
    const HttpAnswer answer = send(connection, *headers, request);
    // This is how a server says that it has forgotten the session, as after a restart.
    if (answer.status == 404 && has_session_id_) {
      const std::scoped_lock lock(session_mutex_);
      if (session_ == headers) session_.reset();
      throw CallFailure(Kind::kUnavailable, "the server does not know the session");
    }
    return read(connection, answer, request);
  }

  /// The headers of the session, which this opens if there is none.
  std::shared_ptr<const Headers> session(HttpConnection& connection) {
    const auto asked = std::chrono::steady_clock::now();
    const std::scoped_lock lock(session_mutex_);
    if (session_) return session_;
    // The calls that have waited for an attempt share its failure, and do not each make their own.
    if (failed_at_ > asked) throw CallFailure(*failure_);
    try {
      session_ = std::make_shared<const Headers>(open_session(connection));
    } catch (const CallFailure& failure) {
      failure_.emplace(failure.kind() == Kind::kTimeout ? Kind::kTimeout : Kind::kUnavailable,
                       failure.what());
      failed_at_ = std::chrono::steady_clock::now();
      throw CallFailure(*failure_);
    }
    return session_;
  }

  Headers open_session(HttpConnection& connection) {
    Headers headers = settings_.headers;
    headers.insert(headers.end(), {"Content-Type: application/json",
                                   "Accept: application/json, text/event-stream"});
    initialize_mcp(
        [&](Json request) {
          request["id"] = ++last_id_;
          return read(connection, send(connection, headers, request), request);
        },
        [&](const Json& notification, const std::string& version) {
          const std::string id = connection.header("Mcp-Session-Id");
          has_session_id_ = !id.empty();
          if (!id.empty()) headers.push_back("Mcp-Session-Id: " + id);
          headers.push_back("MCP-Protocol-Version: " + version);
          require_headers(headers);
          require_success(send(connection, headers, notification));
        });
    return headers;
  }

  HttpAnswer send(HttpConnection& connection, const Headers& headers, const Json& message) const {
    return connection.send("POST", settings_.url, headers, rewards::json_line(message),
                           settings_.program.timeout_seconds);
  }

  static Json read(const HttpConnection& connection, const HttpAnswer& answer,
                   const Json& request) {
    require_success(answer);
    return response_in(answer.body,
                       connection.header("Content-Type").starts_with("text/event-stream"),
                       request["id"]);
  }

  SourceSettings settings_;
  std::stop_token cancellation_;
  ServerAccess access_;
  Json schemas_;
  std::atomic<int64_t> last_id_ = 0;

  std::mutex session_mutex_;
  std::shared_ptr<const Headers> session_;
  std::atomic<bool> has_session_id_ = false;
  std::optional<CallFailure> failure_;  ///< Of the last attempt to open a session.
  std::chrono::steady_clock::time_point failed_at_;

  std::mutex idle_mutex_;
  std::vector<std::unique_ptr<HttpConnection>> idle_;
};

}  // namespace

std::unique_ptr<ToolSource> connect_mcp_server(const SourceSettings& settings,
                                               const std::stop_token& cancellation) {
  return std::make_unique<McpServer>(settings, cancellation);
}

}  // namespace ebb::detail
