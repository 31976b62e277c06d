#include "model/hub/settings.h"

#include <algorithm>
#include <cctype>
#include <charconv>

#include "core/error.h"
#include "core/text.h"

namespace ebb::hub {
namespace {

/// The name of the variable to read: the older one counts only where the current one is not set.
std::string current_or_older(const std::string& current, const std::string& older) {
  return environment_variable(current) ? current : older;
}

fs::path user_home() {
  const auto home = environment_variable("HOME");
  require_input(home.has_value(), "cannot find the Hugging Face cache: set HF_HOME or HOME");
  return *home;
}

std::optional<fs::path> path_variable(const std::string& name) {
  const auto value = environment_variable(name);
  if (value && value->starts_with("~/")) return user_home() / value->substr(2);
  return value;
}

fs::path hub_home() {
  if (const auto home = path_variable("HF_HOME")) return *home;
  if (const auto caches = path_variable("XDG_CACHE_HOME")) return *caches / "huggingface";
  return user_home() / ".cache" / "huggingface";
}

std::string read_endpoint() {
  std::string endpoint = environment_variable("HF_ENDPOINT").value_or("https://huggingface.co");
  endpoint.erase(endpoint.find_last_not_of('/') + 1);
  require_input(endpoint.starts_with("https://") || endpoint.starts_with("http://"),
                "HF_ENDPOINT must start with https:// or http://");
  return endpoint;
}

std::string read_token() {
  std::string origin = current_or_older("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN");
  std::string token = environment_variable(origin).value_or("");
  if (token.empty()) {
    const auto chosen = path_variable("HF_TOKEN_PATH");
    origin = chosen ? *chosen : hub_home() / "token";
    if (fs::is_regular_file(origin)) token = read_file(origin);
  }
  token.erase(token.find_last_not_of(" \t\r\n") + 1);
  token.erase(0, token.find_first_not_of(" \t\r\n"));
  require_input(std::ranges::all_of(token, [](unsigned char c) { return std::isgraph(c); }), origin,
                " must hold one access token and nothing else");
  return token;
}

bool is_switched_on(const std::string& name) {
  const std::string value = lower_case(environment_variable(name).value_or(""));
  return value == "1" || value == "on" || value == "yes" || value == "true";
}

void read_seconds(const std::string& name, long& seconds) {
  const auto text = environment_variable(name);
  if (!text) return;
  const auto [end, error] = std::from_chars(text->data(), text->data() + text->size(), seconds);
  require_input(error == std::errc() && end == text->data() + text->size() && seconds > 0, name,
                " must be a whole number of seconds, found '", *text, "'");
}

}  // namespace

Settings Settings::from_environment() {
  Settings settings;
  settings.endpoint = read_endpoint();
  if (!is_switched_on("HF_HUB_DISABLE_IMPLICIT_TOKEN")) settings.token = read_token();
  settings.ca_bundle = environment_variable("CURL_CA_BUNDLE")
                           .value_or(environment_variable("SSL_CERT_FILE").value_or(""));
  const auto cache = path_variable(current_or_older("HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"));
  settings.cache = fs::absolute(cache ? *cache : hub_home() / "hub");
  settings.offline = is_switched_on(current_or_older("HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"));
  settings.shows_progress = !is_switched_on("HF_HUB_DISABLE_PROGRESS_BARS");
  read_seconds("HF_HUB_DOWNLOAD_TIMEOUT", settings.stall_seconds);
  read_seconds("HF_HUB_ETAG_TIMEOUT", settings.metadata_seconds);
  return settings;
}

}  // namespace ebb::hub
