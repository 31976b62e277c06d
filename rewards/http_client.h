#pragma once

#include <stop_token>

#include "rewards/text_reward_options.h"

struct curl_slist;  // NOLINT(readability-identifier-naming): the name is libcurl's.

namespace ebb::detail {

/// The URL without the parts that may hold a secret: user, password and query. One that is not a
/// valid HTTP or HTTPS URL is an InputError.
std::string printable_url(const std::string& url);

/// Makes a libcurl handle append up to 32 MiB of a reply to the string in CURLOPT_WRITEDATA, and
/// end a request at a stop signal or at `cancellation`, which must outlive the request.
void configure_curl(void* curl, const std::stop_token& cancellation);

/// Posts JSON to a reward's server over one connection, with the job's timeout and retries.
class HttpClient {
 public:
  /// Reads the body of a successful reply, and throws a PassingError if it is unusable.
  using Reader = std::function<Json(const std::string& body)>;

  /// An `api_key` is sent as a bearer token.
  HttpClient(const ServerOptions& options, const std::optional<std::string>& api_key,
             std::stop_token cancellation);

  /// Returns what `read` makes of the reply. `context` starts the warning about a retry.
  Json ask(const Json& request, const Reader& read, int64_t retries, const std::string& context);

 private:
  std::string post(const std::string& request);
  void wait(double seconds) const;

  double timeout_seconds_;
  double first_wait_seconds_;
  std::stop_token cancellation_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<void, void (*)(void*)> curl_;
};

}  // namespace ebb::detail
