#include "parallel/sockets.h"

#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "core/error.h"

namespace ebb {
namespace {

/// The address of a socket that is connected to `peer` but has sent nothing, or "".
std::string route_to(const addrinfo& peer) {
  const int probe = socket(peer.ai_family, SOCK_DGRAM, 0);
  if (probe < 0) return "";
  sockaddr_storage own{};
  socklen_t length = sizeof(own);
  auto* address = reinterpret_cast<sockaddr*>(&own);
  std::array<char, NI_MAXHOST> text{};
  const bool found =
      connect(probe, peer.ai_addr, peer.ai_addrlen) == 0 &&
      getsockname(probe, address, &length) == 0 &&
      getnameinfo(address, length, text.data(), text.size(), nullptr, 0, NI_NUMERICHOST) == 0;
  close(probe);
  return found ? text.data() : "";
}

}  // namespace

Listener listen_on_loopback(int port) {
  sockaddr_in address{.sin_family = AF_INET,
                      .sin_port = htons(port),
                      .sin_addr = {.s_addr = htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  const int on = 1;
  if (listener < 0 || setsockopt(listener, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) != 0 ||
      bind(listener, generic, length) != 0 || listen(listener, SOMAXCONN) != 0 ||
      getsockname(listener, generic, &length) != 0) {
    throw Error("cannot listen on 127.0.0.1:", port, ": ", std::strerror(errno));
  }
  return {.socket = listener, .port = ntohs(address.sin_port)};
}

std::string address_towards(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_DGRAM};
  addrinfo* found = nullptr;
  const int status = getaddrinfo(host.c_str(), "9", &hints, &found);
  require_input(status == 0, "cannot find rank 0's machine '", host, "': ", gai_strerror(status));
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, freeaddrinfo);
  for (const addrinfo* peer = found; peer != nullptr; peer = peer->ai_next) {
    if (std::string own = route_to(*peer); !own.empty()) return own;
  }
  throw InputError("there is no route to rank 0's machine '", host, "'");
}

}  // namespace ebb
