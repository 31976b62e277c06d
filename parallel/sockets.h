#pragma once

#include <string>

namespace ebb {

struct Listener {
  int socket = -1;
  int port = 0;
};

/// Listens on 127.0.0.1 alone. Port 0 takes any free one.
Listener listen_on_loopback(int port = 0);

/// The address of this machine that `host` can reach it by. Sends nothing.
std::string address_towards(const std::string& host);

}  // namespace ebb
