#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>

#include "core/error.h"
#include "model/hub/settings.h"

namespace ebb::hub {

/// A failure that may pass: no connection, a broken one, or a busy server.
class NetworkError : public Error {
 public:
  using Error::Error;
};

struct Reply {
  long status = 0;
  std::map<std::string, std::string> headers;  ///< By lower-case name.

  /// Empty if the reply lacks it.
  std::string header(const std::string& name) const;
  bool succeeded() const { return status / 100 == 2; }
};

/// Receives the body of a successful reply, piece by piece. It may throw.
using BodySink = std::function<void(const Reply&, std::string_view)>;

/// Requests to the hub, over one connection that is kept open. Redirects are followed here and
/// not by libcurl, so that one line decides who sees the token.
class Http {
 public:
  explicit Http(Settings settings);

  /// `path` is relative to the endpoint. Stops at the redirect that describes a large file.
  Reply head(const std::string& path);

  /// Asks for the bytes from `offset` on. A server may send them all instead, with status 200.
  Reply get(const std::string& path, int64_t offset, const BodySink& sink);

 private:
  Reply follow(const std::string& path, int64_t offset, const BodySink* sink);
  Reply request(const std::string& url, int64_t offset, const BodySink* sink);
  bool is_endpoint_host(const std::string& url) const;

  Settings settings_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace ebb::hub
