#include "trainer/track/mlflow_client.h"

#include <curl/curl.h>

#include <algorithm>

#include "core/base64.h"
#include "core/secrets.h"
#include "core/text.h"
#include "rewards/http_client.h"
#include "rewards/replies.h"

namespace ebb::detail {
namespace {

constexpr long kConnectSeconds = 10;
constexpr long kRequestSeconds = 60;

int abort_if_cancelled(void* context, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                       curl_off_t /*to_send*/, curl_off_t /*sent*/) noexcept {
  return static_cast<const std::stop_token*>(context)->stop_requested() ? 1 : 0;
}

std::string without_final_slashes(const std::string& url) {
  return url.substr(0, url.find_last_not_of('/') + 1);
}

std::optional<std::string> secret_variable(const std::string& name) {
  std::optional<std::string> value = environment_variable(name);
  if (value) register_secret(*value, "${" + name + "}");
  return value;
}

std::optional<std::string> url_part(const std::string& url, CURLUPart part) {
  const std::unique_ptr<CURLU, void (*)(CURLU*)> parts(curl_url(), curl_url_cleanup);
  curl_url_set(parts.get(), CURLUPART_URL, url.c_str(), 0);
  char* text = nullptr;
  if (curl_url_get(parts.get(), part, &text, CURLU_URLDECODE) != CURLUE_OK) return std::nullopt;
  return std::unique_ptr<char, void (*)(void*)>(text, curl_free).get();
}

std::string text_member(const std::optional<Json>& reply, const char* key) {
  return reply && reply->contains(key) && reply->at(key).is_string() ? reply->at(key) : "";
}

}  // namespace

std::string mlflow_url(const MlflowSettings& settings) {
  constexpr const char* kVariable = "MLFLOW_TRACKING_URI";
  const std::optional<std::string> url =
      settings.url ? settings.url : environment_variable(kVariable);
  require_input(url.has_value(), "set url, as in http://localhost:5000, or ", kVariable);
  if (!settings.url && url->find('@') != std::string::npos) {
    register_secret_with_parts(*url, concat("${", kVariable, "}"));
  }
  const std::string context = concat(settings.url ? "url" : kVariable,
                                     " must name an MLflow server, as in http://localhost:5000");
  with_context(context, [&] { printable_url(*url); });
  require_input(url->find_first_of("?#") == std::string::npos, context,
                ": leave out the part from '?' or '#' on");
  return *url;
}

MlflowClient::MlflowClient(const std::string& url, std::stop_token cancellation)
    : address_(without_final_slashes(printable_url(url))),
      cancellation_(std::move(cancellation)),
      headers_(curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  require(curl_ && headers_, "cannot start libcurl");
  curl_slist_append(headers_.get(), "Expect:");
  set_credentials(url);
  CURL* curl = curl_.get();
  configure_curl(curl, cancellation_);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, abort_if_cancelled);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectSeconds);
  curl_easy_setopt(curl, CURLOPT_TIMEOUT, kRequestSeconds);
  curl_easy_setopt(curl, CURLOPT_QUICK_EXIT, 1L);  // An abort does not wait for a name lookup.
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
}

/// As in MLflow's own client, the URL's user comes first, and a token last.
void MlflowClient::set_credentials(const std::string& url) {
  auto user = environment_variable("MLFLOW_TRACKING_USERNAME");
  auto password = secret_variable("MLFLOW_TRACKING_PASSWORD");
  const auto token = secret_variable("MLFLOW_TRACKING_TOKEN");
  if (const auto user_in_url = url_part(url, CURLUPART_USER)) {
    user = user_in_url;
    password = url_part(url, CURLUPART_PASSWORD).value_or("");
  }
  if (user && password) {
    const std::string pair = *user + ":" + *password;
    const std::string encoded = to_base64(std::vector<uint8_t>(pair.begin(), pair.end()));
    for (const std::string& secret : {*password, encoded}) register_secret(secret, "<password>");
    curl_slist_append(headers_.get(), ("Authorization: Basic " + encoded).c_str());
  } else if (token) {
    require_input(std::ranges::all_of(*token, [](char byte) { return byte > ' ' && byte <= '~'; }),
                  "MLFLOW_TRACKING_TOKEN holds white space, or is not printable ASCII");
    curl_slist_append(headers_.get(), ("Authorization: Bearer " + *token).c_str());
  }
}

Json MlflowClient::get(const std::string& endpoint, const std::string& parameter,
                       const std::string& value) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(curl_.get(), value.data(), static_cast<int>(value.size())), curl_free);
  require(escaped != nullptr, "cannot put ", parameter, " into a URL");
  curl_easy_setopt(curl_.get(), CURLOPT_HTTPGET, 1L);
  return perform(endpoint, concat("?", parameter, "=", escaped.get()));
}

Json MlflowClient::post(const std::string& endpoint, const Json& request) {
  curl_easy_setopt(curl_.get(), CURLOPT_COPYPOSTFIELDS, rewards::json_line(request).c_str());
  return perform(endpoint, "");
}

Json MlflowClient::perform(const std::string& endpoint, const std::string& query) {
  std::string body;
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL,
                   concat(address_, "/api/2.0/mlflow/", endpoint, query).c_str());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  const CURLcode code = curl_easy_perform(curl);
  require(code == CURLE_OK, "no reply from ", address_, ": ", curl_easy_strerror(code));

  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  std::optional<Json> reply = rewards::parse_reply(body);
  if (status == 200 && reply && reply->is_object()) return std::move(*reply);
  const std::string message = text_member(reply, "message");
  const char* advice = status == 401       ? "; check MLFLOW_TRACKING_TOKEN, or "
                                             "MLFLOW_TRACKING_USERNAME and MLFLOW_TRACKING_PASSWORD"
                       : status == 200     ? ", which is not a reply of MLflow"
                       : status / 100 == 3 ? "; redirects are not followed"
                                           : "";
  throw MlflowError(concat(address_, " answered ", endpoint, " with HTTP status ", status, ": ",
                           rewards::excerpt(message.empty() ? body : message, 300), advice),
                    text_member(reply, "error_code"));
}

}  // namespace ebb::detail
