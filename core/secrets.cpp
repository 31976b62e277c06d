#include "core/secrets.h"

#include <algorithm>
#include <functional>
#include <map>
#include <mutex>

namespace ebb::detail {
namespace {

constexpr size_t kShortestSecret = 6;
/// A shorter host name or path segment is more likely to be a common word, such as "reward".
constexpr size_t kShortestPart = 12;

struct Registry {
  std::mutex mutex;
  /// In descending order, a secret comes before any other that is a prefix of it.
  std::map<std::string, std::string, std::greater<>> placeholders;
};

Registry& registry() {
  static auto* instance = new Registry;  // Other threads may still log while the process exits.
  return *instance;
}

}  // namespace

void register_secret(const std::string& secret, const std::string& placeholder) {
  if (secret.size() < kShortestSecret) return;
  const std::scoped_lock lock(registry().mutex);
  registry().placeholders.emplace(secret, placeholder);
}

void register_secret_with_parts(const std::string& secret, const std::string& placeholder) {
  register_secret(secret, placeholder);
  const size_t scheme_end = secret.find("://");
  const bool is_url = scheme_end != std::string::npos;
  if (is_url) {
    // Messages about a server show its URL without the user, the password and the query.
    const std::string address = secret.substr(0, secret.find_first_of("?#"));
    const size_t host = std::max(address.rfind('@') + 1, scheme_end + 3);
    register_secret(
        secret.substr(0, scheme_end + 3) + address.substr(std::min(host, address.size())),
        placeholder);
  }
  for (size_t begin = 0; begin < secret.size();) {
    const size_t end =
        std::min(secret.find_first_of(is_url ? "/?#@&=:" : "\n", begin), secret.size());
    const bool is_credential = (begin > 0 && secret[begin - 1] == '=') || secret[end] == '@';
    if (is_credential || end - begin >= kShortestPart) {
      register_secret(secret.substr(begin, end - begin), placeholder);
    }
    begin = end + 1;
  }
}

bool has_secrets() {
  const std::scoped_lock lock(registry().mutex);
  return !registry().placeholders.empty();
}

std::string redact_secrets(std::string_view text) {
  return redact_secrets(text, std::string::npos);
}

std::string redact_secrets(std::string_view text, size_t bytes) {
  const std::scoped_lock lock(registry().mutex);
  const auto& placeholders = registry().placeholders;
  if (placeholders.empty()) return std::string(text);
  std::string redacted;
  while (!text.empty() && redacted.size() <= bytes) {
    const auto found = std::ranges::find_if(
        placeholders, [&](const auto& entry) { return text.starts_with(entry.first); });
    const bool is_secret = found != placeholders.end();
    redacted += is_secret ? std::string_view(found->second) : text.substr(0, 1);
    text.remove_prefix(is_secret ? found->first.size() : 1);
  }
  return redacted;
}

}  // namespace ebb::detail
