#include "episodes/environments/http_connection.h"

#include <curl/curl.h>

#include <cmath>

#include "core/text.h"
#include "rewards/http_client.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

using Kind = CallFailure::Kind;

[[noreturn]] void throw_failure(CURLcode code, double seconds) {
  const std::string cause = curl_easy_strerror(code);
  switch (code) {
    case CURLE_OPERATION_TIMEDOUT:
      throw CallFailure(Kind::kTimeout, concat("the server did not answer within ", seconds, " s"));
    case CURLE_WRITE_ERROR:
      throw CallFailure(Kind::kBroken, "the reply is over " + format_bytes(kMaxMessageBytes));
    case CURLE_COULDNT_CONNECT:
    case CURLE_COULDNT_RESOLVE_HOST:
      throw CallFailure(Kind::kUnavailable, cause);
    default:
      throw CallFailure(Kind::kBroken, cause, /*suspects=*/1);
  }
}

}  // namespace

HttpConnection::HttpConnection(std::stop_token cancellation)
    : cancellation_(std::move(cancellation)), curl_(curl_easy_init(), curl_easy_cleanup) {
  require(curl_ != nullptr, "cannot start libcurl");
  configure_curl(curl_.get(), cancellation_);
}

HttpAnswer HttpConnection::send(const char* method, const std::string& url,
                                const std::vector<std::string>& headers, const std::string& body,
                                double seconds) {
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> list(
      curl_slist_append(nullptr, "Expect:"), curl_slist_free_all);
  for (const std::string& header : headers) curl_slist_append(list.get(), header.c_str());
  HttpAnswer answer;
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(body.size()));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data());
  if (body.empty()) curl_easy_setopt(curl, CURLOPT_HTTPGET, 1L);
  curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, list.get());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, std::lround(std::ceil(seconds * 1000)));
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer.body);
  const CURLcode code = curl_easy_perform(curl);
  if (code != CURLE_OK) {
    throw_if_cancelled(cancellation_);
    throw_failure(code, seconds);
  }
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &answer.status);
  return answer;
}

std::string HttpConnection::header(const char* name) const {
  curl_header* found = nullptr;
  const CURLHcode code = curl_easy_header(curl_.get(), name, 0, CURLH_HEADER, -1, &found);
  return code == CURLHE_OK ? found->value : "";
}

void require_success(const HttpAnswer& answer) {
  if (answer.status / 100 == 2) return;
  const bool is_busy = answer.status == 429 || answer.status == 502 || answer.status == 503;
  throw CallFailure(is_busy ? Kind::kUnavailable : Kind::kBroken,
                    concat("HTTP status ", answer.status, ": ", rewards::excerpt(answer.body),
                           answer.status / 100 == 3 ? "; redirects are not followed" : ""));
}

void require_headers(const std::vector<std::string>& headers) {
  for (const std::string& header : headers) {
    const size_t colon = header.find(':');
    require(colon != 0 && colon != std::string::npos && colon < header.find(' ') &&
                header.find_first_of("\r\n") == std::string::npos,
            "headers: expected one line of the form 'Name: value' for each header");
  }
}

}  // namespace ebb::detail
