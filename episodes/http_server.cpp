#include "episodes/http_server.h"

#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/write.hpp>
#include <boost/beast/core/flat_buffer.hpp>
#include <boost/beast/http.hpp>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/resource.h>

#include <future>
#include <list>
#include <thread>
#include <utility>  // Boost 1.74 needs it, and does not include it.

#include "core/log.h"
#include "core/text.h"
#include "episodes/api_error.h"

namespace ebb::detail {
namespace {

namespace asio = boost::asio;
namespace http = boost::beast::http;
using asio::ip::tcp;
using Clock = std::chrono::steady_clock;
using ErrorCode = boost::system::error_code;

constexpr size_t kMaxHeaderBytes = 16 << 10;
constexpr size_t kMaxBodyBytes = 4 << 20;

/// How many connections over the limit are being refused at once. Further ones wait to be accepted.
constexpr size_t kMaxRefusals = 64;

/// How long a connection that is closing takes what its client still sends.
constexpr std::chrono::seconds kLinger(2);

/// Ends a connection whose client has left or does not read.
struct ClientGone : std::exception {};

/// A socket as Beast's synchronous stream, whose operations end at a deadline or when the server
/// stops. Asio's own timeouts work only for asynchronous operations.
class TimedSocket {
 public:
  /// `stop_event` is a descriptor that becomes readable when the server stops.
  TimedSocket(tcp::socket socket, int stop_event)
      : socket_(std::move(socket)), stop_event_(stop_event) {
    socket_.non_blocking(true);
    socket_.set_option(tcp::no_delay(true));
  }

  void expire_after(std::chrono::seconds time) { deadline_ = Clock::now() + time; }

  template <typename Buffers>
  size_t read_some(const Buffers& buffers, ErrorCode& error) {
    while (!(error = wait_for(POLLIN))) {
      const size_t bytes = socket_.read_some(buffers, error);
      if (error != asio::error::would_block) return bytes;
    }
    return 0;
  }

  /// It writes before it waits, so that a server that is stopping can still say so.
  template <typename Buffers>
  size_t write_some(const Buffers& buffers, ErrorCode& error) {
    do {
      const size_t bytes = socket_.write_some(buffers, error);
      if (error != asio::error::would_block) return bytes;
    } while (!(error = wait_for(POLLOUT)));
    return 0;
  }

  // Beast requires the overloads that throw to be declared, but does not call them.
  template <typename Buffers>
  size_t read_some(const Buffers& buffers);
  template <typename Buffers>
  size_t write_some(const Buffers& buffers);

  bool is_closed_by_client() {
    pollfd event = {.fd = socket_.native_handle(), .events = POLLRDHUP};
    return poll(&event, 1, 0) > 0;
  }

  /// To close a socket with unread data resets it, and the client may then lose the response.
  void linger() {
    ErrorCode error;
    std::ignore = socket_.shutdown(tcp::socket::shutdown_send, error);
    expire_after(kLinger);
    std::vector<char> ignored(1 << 16);
    while (!error) read_some(asio::buffer(ignored), error);
  }

 private:
  ErrorCode wait_for(int16_t events) {
    while (Clock::now() < deadline_) {
      std::array<pollfd, 2> waits = {{{stop_event_, POLLIN}, {socket_.native_handle(), events}}};
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline_ - Clock::now());
      if (poll(waits.data(), waits.size(), std::max<int64_t>(left.count(), 0)) <= 0) continue;
      return waits[0].revents != 0 ? asio::error::operation_aborted : ErrorCode();
    }
    return asio::error::timed_out;
  }

  tcp::socket socket_;
  int stop_event_;
  Clock::time_point deadline_;
};

class Exchange final : public HttpExchange {
 public:
  /// `buffer` holds what has been read from the socket, and belongs to the next request.
  Exchange(TimedSocket& socket, boost::beast::flat_buffer& buffer, std::chrono::seconds timeout)
      : socket_(socket), buffer_(buffer), timeout_(timeout) {
    parser_.header_limit(kMaxHeaderBytes);
    parser_.body_limit(kMaxBodyBytes);
  }

  /// Reads a request and answers it. Returns whether the connection can take another.
  bool run(const HttpServer::Handler& handler) {
    try {
      read_header();
      handler(*this);
    } catch (const ClientGone&) {
      throw;
    } catch (const ApiError& error) {
      send_error(error);
    } catch (const std::exception& error) {
      log::warning("a request has failed: ", error.what());
      send_error({{.status = 500}, "the request has failed, and the server's log says why"});
    }
    if (streaming_ && is_chunked()) write_bytes(http::make_chunk_last());
    return keeps_alive();
  }

  std::string method() const override { return std::string(parser_.get().method_string()); }

  std::string path() const override {
    const auto target = parser_.get().target();
    return std::string(target.substr(0, target.find('?')));
  }

  std::string authorization() const override {
    return std::string(parser_.get()[http::field::authorization]);
  }

  std::string read_body() override {
    if (boost::beast::iequals(parser_.get()[http::field::expect], "100-continue")) {
      write_message(http::response<http::string_body>(http::status::continue_, 11));
    }
    socket_.expire_after(timeout_);
    ErrorCode error;
    if (!parser_.is_done()) http::read(socket_, buffer_, parser_, error);
    if (error) throw_read_error(error);
    return std::move(parser_.get().body());
  }

  void send_json(std::string json) override { send_response(200, std::move(json)); }

  void send_event(const std::string& data) override {
    if (!std::exchange(streaming_, true)) {
      auto response = make_response(200, "text/event-stream");
      response.set(http::field::cache_control, "no-cache");
      response.chunked(is_chunked());
      write_header(response);
    }
    const std::string event = "data: " + data + "\n\n";
    is_chunked() ? write_bytes(http::make_chunk(asio::buffer(event)))
                 : write_bytes(asio::buffer(event));
  }

  void throw_if_client_is_gone() override {
    if (socket_.is_closed_by_client()) throw ClientGone();
  }

  void send_error(const ApiError& error) {
    log::debug("a request is refused with status ", error.status(), ": ", error.what());
    streaming_ ? send_event(error.body()) : send_response(error.status(), error.body());
  }

 private:
  void read_header() {
    socket_.expire_after(timeout_);
    ErrorCode error;
    http::read_header(socket_, buffer_, parser_, error);
    if (error && !parser_.got_some()) throw ClientGone();
    if (error) throw_read_error(error);
  }

  [[noreturn]] void throw_read_error(const ErrorCode& error) const {
    if (error == http::error::body_limit) {
      throw ApiError({.status = 413, .code = "request_too_large"},
                     "the request's body is over the limit of " + format_bytes(kMaxBodyBytes));
    }
    if (error == http::error::header_limit || error == http::error::buffer_overflow) {
      throw ApiError({.status = 431, .code = "request_too_large"},
                     "the request's header is over the limit of " + format_bytes(kMaxHeaderBytes));
    }
    if (error == asio::error::timed_out) {
      throw ApiError({.status = 408, .code = "request_timeout"},
                     concat("the request did not arrive within ", timeout_.count(), " s"));
    }
    if (error.category() != make_error_code(http::error::bad_method).category()) throw ClientGone();
    throw ApiError({}, "the request is not valid HTTP: " + error.message());
  }

  /// HTTP/1.0 has no chunks, so there a stream ends by closing the connection.
  bool is_chunked() const { return parser_.get().version() >= 11; }

  bool keeps_alive() const { return parser_.is_done() && is_chunked() && parser_.keep_alive(); }

  http::response<http::string_body> make_response(int status, const char* type) const {
    http::response<http::string_body> response(static_cast<http::status>(status), 11);
    response.set(http::field::content_type, type);
    response.keep_alive(keeps_alive());
    return response;
  }

  void send_response(int status, std::string json) {
    auto response = make_response(status, "application/json");
    if (status == 401) response.set(http::field::www_authenticate, "Bearer");
    response.body() = std::move(json);
    response.prepare_payload();
    parser_.get().method() == http::verb::head ? write_header(response) : write_message(response);
  }

  template <typename Write>
  void write(const Write& operation) {
    socket_.expire_after(timeout_);
    ErrorCode error;
    operation(error);
    if (error) throw ClientGone();
  }

  void write_header(const http::response<http::string_body>& response) {
    http::response_serializer<http::string_body> serializer(response);
    write([&](ErrorCode& error) { http::write_header(socket_, serializer, error); });
  }

  void write_message(const http::response<http::string_body>& response) {
    write([&](ErrorCode& error) { http::write(socket_, response, error); });
  }

  template <typename Buffers>
  void write_bytes(const Buffers& buffers) {
    write([&](ErrorCode& error) { asio::write(socket_, buffers, error); });
  }

  TimedSocket& socket_;
  boost::beast::flat_buffer& buffer_;
  std::chrono::seconds timeout_;
  http::request_parser<http::string_body> parser_;
  bool streaming_ = false;
};

/// The usual soft limit of 1,024 open files leaves no room for that many connections.
void make_room_for_connections(int64_t connections) {
  constexpr rlim_t kOtherFiles = 256;
  const rlim_t needed = connections + kMaxRefusals + kOtherFiles;
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0 || limit.rlim_cur >= needed) return;
  limit.rlim_cur = needed;
  require_input(setrlimit(RLIMIT_NOFILE, &limit) == 0, connections, " connections need ", needed,
                " open files, but the limit is ", limit.rlim_max,
                ". Raise it with ulimit -n, or allow fewer connections");
}

}  // namespace

class HttpServer::Listener {
 public:
  explicit Listener(HttpOptions options) : options_(std::move(options)) {
    make_room_for_connections(options_.max_connections);
    try {
      const auto addresses = tcp::resolver(context_).resolve(options_.host, concat(options_.port));
      acceptor_ = tcp::acceptor(context_, addresses.begin()->endpoint());
      acceptor_.non_blocking(true);
    } catch (const boost::system::system_error& error) {
      throw InputError("cannot listen on ", options_.host, ", port ", options_.port, ": ",
                       error.code().message());
    }
  }

  ~Listener() { eventfd_write(stop_event_.native_handle(), 1); }

  void start(Handler handler) {
    handler_ = std::move(handler);
    accepting_ = std::jthread([this] { accept_until_stopped(); });
  }

  std::string url() const { return concat("http://", acceptor_.local_endpoint()); }

 private:
  using Threads = std::list<std::future<void>>;

  void accept_until_stopped() {
    constexpr std::chrono::milliseconds kPause(20);
    Threads serving;  // The destructors of these wait for their threads.
    Threads refusing;
    while (true) {
      std::array<pollfd, 2> waits = {
          {{stop_event_.native_handle(), POLLIN}, {acceptor_.native_handle(), POLLIN}}};
      poll(waits.data(), waits.size(), /*timeout=*/1000);
      if (waits[0].revents != 0) return;
      for (Threads* threads : {&serving, &refusing}) {
        threads->remove_if([](const std::future<void>& thread) {
          return thread.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
        });
      }
      if (waits[1].revents == 0) continue;
      const bool is_full = std::ssize(serving) >= options_.max_connections;
      if ((is_full && refusing.size() >= kMaxRefusals) ||
          !accept(is_full ? refusing : serving, is_full)) {
        std::this_thread::sleep_for(kPause);
      }
    }
  }

  /// Returns false if the client has left already, or the system has no file or thread to spare.
  bool accept(Threads& threads, bool refuses) {
    try {
      threads.push_back(
          std::async(std::launch::async, &Listener::serve, this, acceptor_.accept(), refuses));
      return true;
    } catch (const std::exception& error) {
      log::debug("cannot accept a connection: ", error.what());
      return false;
    }
  }

  /// An exception, such as ClientGone, ends only this connection: it stays in the thread's future.
  void serve(tcp::socket accepted, bool refuses) {
    TimedSocket socket(std::move(accepted), stop_event_.native_handle());
    boost::beast::flat_buffer buffer(4 * kMaxHeaderBytes);
    const std::chrono::seconds timeout(options_.client_timeout_seconds);
    if (refuses) {
      Exchange(socket, buffer, timeout)
          .send_error(
              {{.status = 503, .code = "too_many_connections"},
               concat("the server is at its limit of ", options_.max_connections, " connections")});
    } else {
      while (Exchange(socket, buffer, timeout).run(handler_)) {
      }
    }
    socket.linger();
  }

  HttpOptions options_;
  Handler handler_;
  asio::io_context context_;
  tcp::acceptor acceptor_{context_};
  asio::posix::stream_descriptor stop_event_{context_, eventfd(0, EFD_CLOEXEC)};
  std::jthread accepting_;
};

HttpServer::HttpServer(const HttpOptions& options)
    : listener_(std::make_unique<Listener>(options)) {}

HttpServer::~HttpServer() = default;

void HttpServer::start(Handler handler) { listener_->start(std::move(handler)); }

std::string HttpServer::url() const { return listener_->url(); }

}  // namespace ebb::detail
