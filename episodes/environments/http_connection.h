#pragma once

#include <memory>

#include "episodes/environments/source.h"

namespace ebb::detail {

struct HttpAnswer {
  long status = 0;
  std::string body;
};

/// A connection to an HTTP server that is kept open between requests. One thread uses it at a time.
class HttpConnection {
 public:
  explicit HttpConnection(std::stop_token cancellation);
  HttpConnection(const HttpConnection&) = delete;
  HttpConnection& operator=(const HttpConnection&) = delete;

  /// Returns the reply of any status, and throws a CallFailure if there is none.
  HttpAnswer send(const char* method, const std::string& url,
                  const std::vector<std::string>& headers, const std::string& body, double seconds);

  /// A header of the last reply, or an empty text.
  std::string header(const char* name) const;

 private:
  std::stop_token cancellation_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

/// Throws a CallFailure unless the status is one of success.
void require_success(const HttpAnswer& answer);

/// Throws an Error unless each header is one line of the form "Name: value".
void require_headers(const std::vector<std::string>& headers);

}  // namespace ebb::detail
