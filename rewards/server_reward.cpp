#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <span>
#include <thread>

#include "core/log.h"
#include "core/stop_signal.h"
#include "core/text.h"
#include "rewards/replies.h"
#include "rewards/text_reward_kinds.h"

namespace ebb::rewards {
namespace {

constexpr size_t kMaxReplyBytes = size_t{32} << 20;
constexpr double kLongestWaitSeconds = 30;
constexpr double kLongestTimeoutSeconds = 2e6;  // libcurl counts milliseconds in an int.

/// The URL without the parts that may hold a secret: user, password and query.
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

size_t append_to_reply(char* data, size_t /*one*/, size_t size, void* context) noexcept {
  std::string& reply = *static_cast<std::string*>(context);
  if (reply.size() + size > kMaxReplyBytes) return 0;
  reply.append(data, size);
  return size;
}

/// libcurl calls this at least once a second, and ends the request if it returns nonzero.
int abort_on_stop(void* /*context*/, curl_off_t /*to_receive*/, curl_off_t /*received*/,
                  curl_off_t /*to_send*/, curl_off_t /*sent*/) noexcept {
  return StopSignal::pending() != 0 ? 1 : 0;
}

void wait_unless_stopped(double seconds) {
  const auto end = std::chrono::steady_clock::now() + std::chrono::duration<double>(seconds);
  while (std::chrono::steady_clock::now() < end) {
    StopSignal::throw_if_pending();
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
}

std::string request_for(std::span<const RewardQuery> batch) {
  Json request = {{"query", Json::array()}, {"prompts", Json::array()}, {"labels", Json::array()}};
  for (const RewardQuery& query : batch) {
    request["query"].push_back(query.whole);
    request["prompts"].push_back(query.prompt);
    // OpenRLHF sends an empty text where the data has no label.
    request["labels"].push_back(query.label.is_null() ? Json("") : query.label);
  }
  return json_line(request);
}

/// The reply, if it has a reward for each of the `count` queries from `first` on.
Json checked_reply(const std::string& body, const std::vector<RewardQuery>& queries, size_t first,
                   size_t count) {
  std::optional<Json> reply = parse_reply(body);
  if (!reply)
    throw PassingError("the reply is not JSON, or holds NaN or Infinity: ", excerpt(body));
  const auto rewards = reply->find("rewards");
  if (rewards == reply->end() || !rewards->is_array()) {
    throw PassingError("the reply has no list of \"rewards\": ", excerpt(body));
  }
  if (rewards->size() != count) {
    throw PassingError("the reply has ", rewards->size(), " rewards for ", count, " samples");
  }
  for (size_t index = 0; index < count; ++index) {
    if (is_reward((*rewards)[index])) continue;
    throw PassingError("the reward of ", describe_sample(queries, first + index),
                       " is not a finite number: ", excerpt(body));
  }
  return std::move(*reply);
}

/// A server logs either a value for each sample, or one for the whole request.
void add_extras(const Json& reply, size_t count, ExtraMeans& extras) {
  const auto add = [&](const std::string& name, const Json& values) {
    if (!values.is_array()) return extras.add(name, values, count);
    for (const Json& value : values) extras.add(name, value);
  };
  if (reply.contains("scores")) add("scores", reply["scores"]);
  if (const auto logs = reply.find("extra_logs"); logs != reply.end() && logs->is_object()) {
    for (const auto& [name, values] : logs->items()) add(name, values);
  }
}

/// The queries of one request, and how it ended.
struct Batch {
  size_t first = 0;
  size_t count = 0;
  std::optional<std::string> failure;
  bool timed_out = false;
};

/// The scores of one step, as they come in.
struct Progress {
  const std::vector<RewardQuery>& queries;
  RewardScores scores;
  ExtraMeans extras;
};

class ServerReward : public Reward {
 public:
  ServerReward(const ServerOptions& options, const std::string& name);

  RewardScores score(const std::vector<RewardQuery>& queries) override {
    return score_all(queries, /*tolerates_failures=*/false);
  }
  RewardScores score_what_it_can(const std::vector<RewardQuery>& queries) override {
    return score_all(queries, /*tolerates_failures=*/true);
  }

 private:
  RewardScores score_all(const std::vector<RewardQuery>& queries, bool tolerates_failures);
  Batch score_batch(Progress& progress, size_t first, size_t count, int64_t retries);
  void isolate_failures(Progress& progress, const Batch& failed);
  Json ask_with_retries(const std::vector<RewardQuery>& queries, size_t first, size_t count,
                        int64_t retries);

  /// The body of a successful reply.
  std::string post(const std::string& request);

  ServerOptions options_;
  std::string context_;
  std::unique_ptr<curl_slist, void (*)(curl_slist*)> headers_;
  std::unique_ptr<CURL, void (*)(CURL*)> curl_;
  bool timed_out_ = false;  ///< Whether the last request did.
};

ServerReward::ServerReward(const ServerOptions& options, const std::string& name)
    : options_(options),
      context_(concat(name, ": ", printable_url(options.url), ": ")),
      headers_(curl_slist_append(nullptr, "Content-Type: application/json"), curl_slist_free_all),
      curl_(curl_easy_init(), curl_easy_cleanup) {
  require_input(options.timeout_seconds > 0, "timeout_seconds must be above 0");
  require(curl_ && headers_, context_, "cannot start libcurl");
  // Otherwise a large request first waits for a go-ahead that many servers never send.
  curl_slist_append(headers_.get(), "Expect:");
  const double seconds = std::min(options.timeout_seconds, kLongestTimeoutSeconds);
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_URL, options.url.c_str());
  curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, static_cast<long>(std::ceil(seconds * 1000)));
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers_.get());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, append_to_reply);
  curl_easy_setopt(curl, CURLOPT_XFERINFOFUNCTION, abort_on_stop);
  curl_easy_setopt(curl, CURLOPT_NOPROGRESS, 0L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "ebb");
  if (const auto bundle = environment_variable("CURL_CA_BUNDLE")) {
    curl_easy_setopt(curl, CURLOPT_CAINFO, bundle->c_str());
  }
}

RewardScores ServerReward::score_all(const std::vector<RewardQuery>& queries,
                                     bool tolerates_failures) {
  const size_t batch_size = options_.batch_size > 0 ? options_.batch_size : queries.size();
  Progress progress = {.queries = queries, .scores = {std::vector<double>(queries.size())}};
  for (size_t first = 0; first < queries.size(); first += batch_size) {
    const Batch batch = score_batch(progress, first, std::min(batch_size, queries.size() - first),
                                    options_.retries);
    if (!batch.failure) continue;
    require(tolerates_failures, *batch.failure);
    isolate_failures(progress, batch);
  }
  progress.scores.extras = progress.extras.means();
  return progress.scores;
}

Batch ServerReward::score_batch(Progress& progress, size_t first, size_t count, int64_t retries) {
  try {
    const Json reply = ask_with_retries(progress.queries, first, count, retries);
    for (size_t i = 0; i < count; ++i) {
      progress.scores.rewards[first + i] = reply["rewards"][i].get<double>();
    }
    add_extras(reply, count, progress.extras);
    return {.first = first, .count = count};
  } catch (const Error& error) {
    StopSignal::throw_if_pending();
    return {.first = first, .count = count, .failure = error.what(), .timed_out = timed_out_};
  }
}

/// One sample can fail a whole request, so a failed batch is sent again in halves. If both halves
/// time out, the server is taken to be hung, as asking for each sample would take hours.
void ServerReward::isolate_failures(Progress& progress, const Batch& failed) {
  const auto give_up = [&](const Batch& batch) {
    for (size_t i = 0; i < batch.count; ++i)
      progress.scores.failures[batch.first + i] = *batch.failure;
  };
  if (failed.count == 1) return give_up(failed);
  const size_t half = failed.count / 2;
  const std::array halves = {
      score_batch(progress, failed.first, half, /*retries=*/0),
      score_batch(progress, failed.first + half, failed.count - half, /*retries=*/0)};
  if (halves[0].timed_out && halves[1].timed_out) return give_up(failed);
  for (const Batch& batch : halves) {
    if (batch.failure) isolate_failures(progress, batch);
  }
}

Json ServerReward::ask_with_retries(const std::vector<RewardQuery>& queries, size_t first,
                                    size_t count, int64_t retries) {
  const std::string request = request_for(std::span(queries).subspan(first, count));
  double wait = options_.first_wait_seconds;
  for (int64_t attempt = 1;; ++attempt) {
    try {
      return checked_reply(post(request), queries, first, count);
    } catch (const PassingError& error) {
      require(attempt <= retries, context_, error.what(), "; gave up after attempt ", attempt);
      log::warning(context_, error.what(), "; retry ", attempt, " of ", retries, " in ", wait,
                   " s");
    }
    wait_unless_stopped(wait);
    wait = std::min(2 * wait, kLongestWaitSeconds);
  }
}

std::string ServerReward::post(const std::string& request) {
  std::string body;
  CURL* curl = curl_.get();
  curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE_LARGE, static_cast<curl_off_t>(request.size()));
  curl_easy_setopt(curl, CURLOPT_POSTFIELDS, request.data());
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &body);
  const CURLcode code = curl_easy_perform(curl);
  StopSignal::throw_if_pending();
  timed_out_ = code == CURLE_OPERATION_TIMEDOUT;
  if (timed_out_) {
    throw PassingError("no reply within ", options_.timeout_seconds, " s (timeout_seconds)");
  }
  if (code == CURLE_WRITE_ERROR) {
    throw PassingError("the reply is larger than ", format_bytes(kMaxReplyBytes));
  }
  if (code != CURLE_OK) throw PassingError(curl_easy_strerror(code));

  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  if (status / 100 == 2) return body;
  const std::string failure = concat("HTTP status ", status, ": ", excerpt(body));
  if (status / 100 == 5 || status == 408 || status == 429) throw PassingError(failure);
  throw Error(context_, failure, status / 100 == 3 ? "; redirects are not followed" : "");
}

}  // namespace

std::unique_ptr<Reward> make(const ServerOptions& options, const std::string& name) {
  return std::make_unique<ServerReward>(options, name);
}

}  // namespace ebb::rewards
