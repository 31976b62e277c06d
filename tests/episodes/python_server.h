#pragma once

#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include "rewards/child_process.h"
#include "tests/episodes/episode_job.h"

namespace ebb::testing {

/// The interpreter that has the packages of scripts/requirements.txt, or that in EBB_TEST_PYTHON.
inline std::string python_with_packages() {
  return environment_variable("EBB_TEST_PYTHON").value_or(EBB_PYTHON);
}

/// A Python script that serves a free port of 127.0.0.1, which it gets as its argument.
class PythonServer {
 public:
  PythonServer(fs::path script, fs::path folder)
      : script_(std::move(script)), folder_(std::move(folder)) {
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    socklen_t size = sizeof(address_);
    require(bind(probe, address(), size) == 0 && getsockname(probe, address(), &size) == 0,
            "cannot find a free port");
    close(probe);
    start();
  }

  /// "127.0.0.1:PORT".
  std::string place() const { return concat("127.0.0.1:", ntohs(address_.sin_port)); }

  /// Returns when the server listens.
  void start() {
    process_.emplace(std::vector<std::string>{python_with_packages(), "-B", script_,
                                              concat(ntohs(address_.sin_port))},
                     folder_);
    for (int i = 0; !is_listening(); ++i) {
      require(i < 6000 && !process_->ending(), script_.string(), " has not started");
      std::this_thread::sleep_for(std::chrono::milliseconds(20));
    }
  }

  void stop() { process_.reset(); }

 private:
  sockaddr* address() { return reinterpret_cast<sockaddr*>(&address_); }

  bool is_listening() {
    const int probe = socket(AF_INET, SOCK_STREAM, 0);
    const bool connected = connect(probe, address(), sizeof(address_)) == 0;
    close(probe);
    return connected;
  }

  fs::path script_;
  fs::path folder_;
  sockaddr_in address_ = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  std::optional<rewards::ChildProcess> process_;
};

}  // namespace ebb::testing
