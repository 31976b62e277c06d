#include "model/hub/failures.h"

#include <algorithm>
#include <charconv>

namespace ebb::detail {
namespace {

using std::chrono::seconds;

constexpr int kConnectionRetries = 3;
constexpr std::chrono::milliseconds kFirstConnectionPause{250};
constexpr int kBusyRetries = 5;
constexpr seconds kLongestBusyPause{8};
constexpr seconds kLongestAskedWait{3600};

std::optional<seconds> leading_seconds(std::string_view text) {
  uint32_t count = 0;
  if (std::from_chars(text.data(), text.data() + text.size(), count).ec != std::errc()) return {};
  return seconds(count);
}

/// `RateLimit: "api";r=0;t=55` says that no requests remain, and that more are due in 55 seconds.
std::optional<seconds> wait_in(const hub::Reply& reply) {
  constexpr std::string_view kExhausted = ";r=0;t=";
  std::string limit = reply.header("ratelimit");
  std::erase(limit, ' ');
  const size_t at = limit.find(kExhausted);
  return leading_seconds(reply.status == 429 && at != std::string::npos
                             ? limit.substr(at + kExhausted.size())
                             : reply.header("retry-after"));
}

}  // namespace

HubBusyError::HubBusyError(const hub::Reply& reply)
    : NetworkError("HTTP status ", reply.status, reply.status == 429 ? ", too many requests" : ""),
      asked_wait_(wait_in(reply)) {}

std::optional<std::chrono::milliseconds> pause_after(const hub::NetworkError& error, int failures) {
  const auto* busy = dynamic_cast<const HubBusyError*>(&error);
  if (failures > (busy != nullptr ? kBusyRetries : kConnectionRetries)) return std::nullopt;
  const int doubling = 1 << (failures - 1);
  if (busy == nullptr) return kFirstConnectionPause * doubling;
  if (!busy->asked_wait()) return std::min(seconds(doubling), kLongestBusyPause);
  if (*busy->asked_wait() > kLongestAskedWait) return std::nullopt;
  return *busy->asked_wait() + seconds(1);  // The hub rounds its figure down.
}

void throw_cache_error(const fs::filesystem_error& error) {
  throw Error("cannot use the Hugging Face cache: ", error.path1().string(), ": ",
              error.code().message(), "; HF_HOME chooses another folder");
}

}  // namespace ebb::detail
