#include "rewards/http_client.h"

#include <curl/curl.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <thread>

#include "core/log.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using rewards::PassingError;

constexpr size_t kMaxReplyBytes = size_t{32} << 20;
constexpr double kLongestWaitSeconds = 30;
constexpr double kLongestTimeoutSeconds = 2e6;  // libcurl counts milliseconds in an int.

size_t append_to_reply(char* data, size_t /*one*/, size_t size, void* context) noexcept {
  std::string& reply = *static_cast<std::string*>(context);
  if (reply.size() + size > kMaxReplyBytes) return 0;
  reply.append(data, size);
  return size;
}

/// libcurl calls this at least once a second, and ends the request if it returns nonzero.
int abort_on_stop(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                  curl_off_t /*to_send*/, curl_off_t /*sent*/) noexcept {
  const bool cancelled = static_cast<const std::stop_token*>(context)->stop_requested();
  return cancelled || StopSignal::pending() != 0 ? 1 : 0;
}

}  // namespace

void configure_curl(void* curl, const std::stop_token& cancellation) {
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_to_reply);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, abort_on_stop);
  curl_easy_setopt(curl, CURLOPT_XFERINFODATA, &cancellation);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ebb");
  if (const auto bundle = environment_variable("CURL_CA_BUNDLE")) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  }
}

std::string printable_url(const std::string& url) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
  const CURLUcode status = curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0);
  require_input(url.starts_with("http://") || url.starts_with("https://"),
                "the url must start with http:// or https://");
  require_input(status == CURLUE_OK, "bad url: ", curl_url_strerror(status));
  for (const CURLUPart part :
       {CURLUPART_USER, CURLUPART_PASSWORD, CURLUPART_QUERY, CURLUPART_FRAGMENT}) {
    curl_url_set(parts.get(), part, nullptr, 0);
  }
  char* text = nullptr;
  require(curl_url_get(parts.get(), CURLUPART_URL, &text, 0) == CURLUE_OK, "cannot print a URL");
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

HttpClient::HttpClient(const ServerOptions& options, const std::optional<std::string>& api_key,
                       std::stop_token cancellation)
    : timeout_seconds_(options.timeout_seconds),
      first_wait_seconds_(options.first_wait_seconds),
      cancellation_(std::move(cancellation)),
      headers_(curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  require_input(options.timeout_seconds > 0, "timeout_seconds must be above 0");
  require(curl_ && headers_, "cannot start libcurl");
  // Otherwise a large request first waits for a go-ahead that many servers never send.
  curl_slist_append(headers_.get(), "Expect:");
  if (api_key) {
    require_input(
        std::ranges::all_of(*api_key, [](char byte) { return byte > ' ' && byte <= '~'; }),
        "the api_key holds white space, or a character that is not printable ASCII");
    curl_slist_append(headers_.get(), ("Authorization: Bearer " + *api_key).c_str());
  }
  const double seconds = std::min(options.timeout_seconds, kLongestTimeoutSeconds);
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, options.url.c_str());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(seconds * 1000)));
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
}

Json HttpClient::ask(const Json& request, const Reader& read, int64_t retries,
                     const std::string& context) {
  const std::string body = rewards::json_line(request);
  double seconds = first_wait_seconds_;
  for (int64_t attempt = 1;; ++attempt) {
    try {
      return read(post(body));
    } catch (const PassingError& error) {
      if (attempt > retries) give_up(error, concat("gave up after attempt ", attempt));
      log::warning(context, error.what(), "; retry ", attempt, " of ", retries, " in ", seconds,
                   " s");
    }
    wait(seconds);
    seconds = std::min(2 * seconds, kLongestWaitSeconds);
  }
}

void HttpClient::wait(double seconds) const {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) {
    throw_if_stopped(cancellation_);
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::string HttpClient::post(const std::string& request) {
  std::string body;
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.size()));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.data());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  configure_curl(curl, cancellation_);
  const CURLcode code = curl_easy_perform(curl);
  throw_if_stopped(cancellation_);
  if (code == CURLE_OPERATION_TIMEDOUT) {
    throw Timeout("no reply within ", timeout_seconds_, " s (timeout_seconds)");
  }
  if (code == CURLE_WRITE_ERROR) {
    throw PassingError("the reply is larger than ", format_bytes(kMaxReplyBytes));
  }
  if (code != CURLE_OK) throw PassingError(curl_easy_strerror(code));

  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 == 2) return body;
  const std::string failure = concat("HTTP status ", status, ": ", rewards::excerpt(body));
  if (status / 100 == 5 || status == 408 || status == 429) throw PassingError(failure);
  throw Error(failure, status / 100 == 3 ? "; redirects are not followed" : "");
}

}  // namespace ebb::detail
