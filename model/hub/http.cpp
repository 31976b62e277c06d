#include "model/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <exception>

#include "core/text.h"
#include "model/hub/failures.h"

namespace ebb::hub {
namespace {

constexpr int kMaxRedirects = 10;

/// What libcurl's callbacks share. No exception may cross its C frames, so one waits here.
struct Transfer {
  const BodySink* sink = nullptr;
  Reply reply;
  std::exception_ptr failure;
};

size_t on_header(char* data, size_t /*one*/, size_t size, void* context) {
  Reply& reply = static_cast<Transfer*>(context)->reply;
  std::string line(data, size);
  line.erase(line.find_last_not_of(" \t\r\n") + 1);
  if (line.starts_with("HTTP/")) {
    // A proxy's own reply may have come first.
    reply = {.status = std::strtol(line.c_str() + line.find(' ') + 1, nullptr, 10), .headers = {}};
  } else if (const size_t colon = line.find(':'); colon != std::string::npos) {
    const std::string name = lower_case(line.substr(0, colon));
    reply.headers[name] = line.erase(0, line.find_first_not_of(" \t", colon + 1));
  }
  return size;
}

size_t on_body(char* data, size_t /*one*/, size_t size, void* context) {
  Transfer& transfer = *static_cast<Transfer*>(context);
  try {
    if (transfer.reply.succeeded()) (*transfer.sink)(transfer.reply, {data, size});
    return size;
  } catch (...) {
    transfer.failure = std::current_exception();
    return 0;
  }
}

CURL* open_curl() {
  static const CURLcode started = curl_global_init(CURL_GLOBAL_DEFAULT);
  CURL* curl = started == CURLE_OK ? curl_easy_init() : nullptr;
  require(curl != nullptr, "cannot start libcurl");
  return curl;
}

[[noreturn]] void throw_transfer_error(CURLcode code) {
  const bool certificates =
      code == CURLE_PEER_FAILED_VERIFICATION || code == CURLE_SSL_CACERT_BADFILE;
  throw NetworkError(curl_easy_strerror(code),
                     certificates ? "; CURL_CA_BUNDLE names the certificates to trust" : "");
}

}  // namespace

std::string Reply::header(const std::string& name) const {
  const auto found = headers.find(name);
  return found == headers.end() ? "" : found->second;
}

Http::Http(Settings settings)
    : settings_(std::move(settings)), curl_(open_curl(), curl_easy_cleanup) {}

Reply Http::head(const std::string& path) { return follow(path, 0, nullptr); }

Reply Http::get(const std::string& path, int64_t offset, const BodySink& sink) {
  return follow(path, offset, &sink);
}

Reply Http::follow(const std::string& path, int64_t offset, const BodySink* sink) {
  std::string url = settings_.endpoint + path;
  for (int hop = 0; hop <= kMaxRedirects; ++hop) {
    Reply reply = request(url, offset, sink);
    if (reply.status >= 500 || reply.status == 408 || reply.status == 429) {
      throw detail::HubBusyError(reply);
    }
    const char* location = nullptr;
    curl_easy_getinfo(curl_.get(), CURLINFO_REDIRECT_URL, &location);
    const bool described = sink == nullptr && reply.headers.contains("x-linked-size");
    if (location == nullptr || described) return reply;

    const bool plain_allowed = url.starts_with("http://");
    url = location;
    require(url.starts_with("https://") || (plain_allowed && url.starts_with("http://")),
            settings_.endpoint, path, " redirects to an address that is not HTTPS");
  }
  throw Error(settings_.endpoint, path, " redirects more than ", kMaxRedirects, " times");
}

bool Http::is_endpoint_host(const std::string& url) const {
  const std::string& endpoint = settings_.endpoint;
  const size_t path = endpoint.find('/', endpoint.find("://") + 3);
  return url.starts_with(endpoint.substr(0, path) + "/");
}

Reply Http::request(const std::string& url, int64_t offset, const BodySink* sink) {
  // Compression would make sizes and offsets differ from the file's.
  const std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers(
      curl_slist_append(nullptr, "Accept-Encoding: identity"), curl_slist_free_all);
  if (offset > 0) curl_slist_append(headers.get(), concat("Range: bytes=", offset, "-").c_str());
  if (!settings_.token.empty() && is_endpoint_host(url)) {
    curl_slist_append(headers.get(), ("Authorization: Bearer " + settings_.token).c_str());
  }

  Transfer transfer;
  transfer.sink = sink;
  CURL* curl = curl_.get();
  curl_easy_reset(curl);
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink == nullptr ? 1L : 0L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers.get());
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ebb");
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, settings_.metadata_seconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, settings_.stall_seconds);
  curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
  curl_easy_setopt(curl, CURLOPT_HEADERDATA, &transfer);
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (!settings_.ca_bundle.empty()) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, settings_.ca_bundle.c_str());
  }

  const CURLcode code = curl_easy_perform(curl);
  if (transfer.failure) std::rethrow_exception(transfer.failure);
  if (code != CURLE_OK) throw_transfer_error(code);
  return transfer.reply;
}

}  // namespace ebb::hub
