#include "episodes/environments/web_socket.h"

#include <boost/asio/connect.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/ssl/host_name_verification.hpp>
#include <boost/beast/core/buffers_to_string.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/ssl.hpp>
#include <boost/beast/websocket.hpp>
#include <boost/beast/websocket/ssl.hpp>
#include <curl/curl.h>

#include <condition_variable>
#include <mutex>
#include <thread>
#include <utility>  // Boost 1.74 needs it, and does not include it.

#include "core/text.h"

namespace ebb::detail {

namespace asio = boost::asio;
namespace beast = boost::beast;

struct WebSocketClient::Shared {
  std::string host;
  std::string port;
  std::string target;
  std::vector<std::string> headers;
  std::stop_token cancellation;
  std::optional<asio::ssl::context> tls;
  asio::io_context io;
  std::thread thread;
};

namespace {

using Kind = CallFailure::Kind;
using Shared = WebSocketClient::Shared;
using Socket = asio::ip::tcp::socket;
using TlsSocket = beast::ssl_stream<Socket>;

constexpr std::chrono::milliseconds kStopCheck(200);

/// Only the client's thread touches the stream. The state that `mutex_` guards is how it talks to
/// the episode's thread.
template <typename Stream>
class Connection : public std::enable_shared_from_this<Connection<Stream>> {
 public:
  template <typename... Tls>
  explicit Connection(Shared& shared, Tls&... tls)
      : shared_(shared), resolver_(shared.io), stream_(shared.io, tls...) {}

  void open() {
    resolver_.async_resolve(
        shared_.host, shared_.port,
        [self = this->shared_from_this()](const beast::error_code& error, const auto& addresses) {
          if (!self->goes_on(error)) return;
          asio::async_connect(beast::get_lowest_layer(self->stream_), addresses,
                              self->then(&Connection::secure));
        });
  }

  std::string exchange(std::string message, double seconds) {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
    std::unique_lock lock(mutex_);
    const auto wait_for = [&](const auto& is_there) {
      while (!is_there()) {
        if (failure_) throw CallFailure(*failure_);
        throw_if_cancelled(shared_.cancellation);
        if (std::chrono::steady_clock::now() >= deadline) {
          throw CallFailure(Kind::kTimeout,
                            concat("the server did not answer within ", seconds, " s"));
        }
        changed_.wait_for(lock, kStopCheck);
      }
    };
    // A server that is full says so and hangs up, without waiting for a request.
    wait_for([&] { return received_ || (is_open_ && !is_writing_); });
    if (!received_) {
      is_writing_ = expects_message_ = true;
      outgoing_ = std::move(message);
      asio::post(shared_.io, [self = this->shared_from_this()] { self->write(); });
    }
    wait_for([&] { return received_.has_value(); });
    return *std::exchange(received_, std::nullopt);
  }

  void close() {
    is_closed_ = true;
    resolver_.cancel();
    beast::error_code ignored;
    beast::get_lowest_layer(stream_).close(ignored);
  }

 private:
  /// A handler that goes on with `next` unless the operation has failed.
  auto then(void (Connection::*next)()) {
    return [self = this->shared_from_this(), next](const beast::error_code& error, auto&&...) {
      if (self->goes_on(error)) ((*self).*next)();
    };
  }

  bool goes_on(const beast::error_code& error) {
    if (!error) return !is_closed_;
    const std::scoped_lock lock(mutex_);
    const bool is_too_large = error == beast::websocket::error::message_too_big;
    if (!failure_) {
      failure_.emplace(is_open_ ? Kind::kBroken : Kind::kUnavailable,
                       "the WebSocket has failed: " + error.message(), is_too_large ? 0 : 1);
    }
    changed_.notify_one();
    return false;
  }

  void secure() {
    beast::error_code ignored;
    beast::get_lowest_layer(stream_).set_option(asio::ip::tcp::no_delay(true), ignored);
    if constexpr (std::is_same_v<Stream, TlsSocket>) {
      TlsSocket& tls = stream_.next_layer();
      SSL_set_tlsext_host_name(tls.native_handle(), shared_.host.c_str());
      tls.set_verify_callback(asio::ssl::host_name_verification(shared_.host));
      tls.async_handshake(asio::ssl::stream_base::client, then(&Connection::upgrade));
    } else {
      upgrade();
    }
  }

  void upgrade() {
    stream_.read_message_max(kMaxMessageBytes);
    stream_.set_option(beast::websocket::stream_base::decorator(
        [&headers = shared_.headers](beast::websocket::request_type& request) {
          for (const std::string& header : headers) {
            const size_t colon = header.find(':');
            request.set(header.substr(0, colon), header.substr(colon + 1));
          }
        }));
    const bool is_ipv6 = shared_.host.find(':') != std::string::npos;
    stream_.async_handshake(
        (is_ipv6 ? "[" + shared_.host + "]" : shared_.host) + ":" + shared_.port, shared_.target,
        then(&Connection::begin));
  }

  void begin() {
    update([&] { is_open_ = true; });
    stream_.async_read(incoming_, then(&Connection::deliver));
  }

  void deliver() {
    bool is_unasked = false;
    update([&] {
      is_unasked = !std::exchange(expects_message_, false);
      if (is_unasked) {
        failure_.emplace(Kind::kBroken, "the server sent a message unasked", 1);
      } else {
        received_ = beast::buffers_to_string(incoming_.data());
      }
    });
    if (is_unasked) return close();
    incoming_.clear();
    incoming_.shrink_to_fit();
    stream_.async_read(incoming_, then(&Connection::deliver));
  }

  /// A failed write also fails the read, which may first deliver the server's last words.
  void write() {
    stream_.async_write(asio::buffer(outgoing_),
                        [self = this->shared_from_this()](const beast::error_code&, size_t) {
                          self->update([&] { self->is_writing_ = false; });
                        });
  }

  void update(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_one();
  }

  Shared& shared_;
  asio::ip::tcp::resolver resolver_;
  beast::websocket::stream<Stream, /*deflateSupported=*/false> stream_;
  beast::flat_buffer incoming_;
  std::string outgoing_;
  bool is_closed_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  bool is_open_ = false;
  bool is_writing_ = false;
  bool expects_message_ = true;
  std::optional<std::string> received_;
  std::optional<CallFailure> failure_;
};

template <typename Stream>
class OwnedConnection : public WebSocket {
 public:
  template <typename... Tls>
  explicit OwnedConnection(Shared& shared, Tls&... tls)
      : io_(shared.io), connection_(std::make_shared<Connection<Stream>>(shared, tls...)) {
    asio::post(io_, [connection = connection_] { connection->open(); });
  }

  ~OwnedConnection() override {
    asio::post(io_, [connection = std::move(connection_)] { connection->close(); });
  }

  std::string exchange(std::string message, double seconds) override {
    return connection_->exchange(std::move(message), seconds);
  }

 private:
  asio::io_context& io_;
  std::shared_ptr<Connection<Stream>> connection_;
};

std::string url_part(const std::string& url, CURLUPart part) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
  char* text = nullptr;
  curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0);
  if (curl_url_get(parts.get(), part, &text, CURLU_DEFAULT_PORT) != CURLUE_OK) return "";
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

}  // namespace

WebSocketClient::WebSocketClient(const std::string& url, const std::vector<std::string>& headers,
                                 std::stop_token cancellation)
    : shared_(std::make_unique<Shared>()) {
  require(url_part(url, CURLUPART_USER).empty(),
          "a WebSocket's URL cannot hold a user and a password. They go in headers");
  const std::string query = url_part(url, CURLUPART_QUERY);
  shared_->host = url_part(url, CURLUPART_HOST);
  std::erase_if(shared_->host, [](char letter) { return letter == '[' || letter == ']'; });
  shared_->port = url_part(url, CURLUPART_PORT);
  shared_->target = url_part(url, CURLUPART_PATH) + (query.empty() ? "" : "?" + query);
  shared_->headers = headers;
  shared_->cancellation = std::move(cancellation);
  if (url.starts_with("https")) {
    asio::ssl::context& tls = shared_->tls.emplace(asio::ssl::context::tls_client);
    tls.set_verify_mode(asio::ssl::verify_peer);
    const std::optional<std::string> bundle = environment_variable("CURL_CA_BUNDLE");
    beast::error_code error;
    bundle ? tls.load_verify_file(*bundle, error) : tls.set_default_verify_paths(error);
    require(!error, "cannot load the certificates to trust: ", error.message());
  }
  shared_->thread = std::thread([&io = shared_->io] {
    const auto work = asio::make_work_guard(io);
    io.run();
  });
}

WebSocketClient::~WebSocketClient() {
  shared_->io.stop();
  shared_->thread.join();
}

std::unique_ptr<WebSocket> WebSocketClient::connect() {
  if (shared_->tls) return std::make_unique<OwnedConnection<TlsSocket>>(*shared_, *shared_->tls);
  return std::make_unique<OwnedConnection<Socket>>(*shared_);
}

}  // namespace ebb::detail
