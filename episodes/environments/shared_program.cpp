#include "episodes/environments/shared_program.h"

#include <algorithm>

#include "rewards/replies.h"

namespace ebb::detail {
namespace {

/// A program that answers a later request after this share of a timeout is not stuck as a whole.
constexpr double kShareBeforeProbe = 0.8;

std::chrono::nanoseconds duration_of(double seconds) {
  return std::chrono::duration_cast<std::chrono::nanoseconds>(
      std::chrono::duration<double>(seconds));
}

}  // namespace

SharedProgram::SharedProgram(const SourceSettings& settings, const LineProtocol& protocol,
                             std::stop_token cancellation)
    : settings_(settings),
      protocol_(protocol),
      pipe_(settings.program,
            {.on_line = [this](std::string_view line) { receive(line); },
             .on_end = [this](const std::string& reason) { fail(reason); }},
            std::move(cancellation)) {}

const Json& SharedProgram::wait_until_ready() {
  std::call_once(started_, [this] {
    try {
      start();
      is_ready_ = true;
    } catch (const std::exception& error) {
      start_failure_ = error.what();
      fail(error.what());
      pipe_.end(/*gently=*/false);
    }
  });
  if (start_failure_) throw CallFailure(CallFailure::Kind::kUnavailable, *start_failure_);
  return description_;
}

void SharedProgram::start() {
  const auto deadline = Clock::now() + duration_of(settings_.start_seconds);
  while (!pipe_.has_read_all()) {
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    const std::scoped_lock lock(mutex_);
    if (failure_) throw Error(*failure_);
    require(Clock::now() < deadline, "the program did not read its input within ",
            settings_.start_seconds, " s (start_seconds)");
  }
  if (protocol_.handshake) description_ = protocol_.handshake(*this);
  const std::scoped_lock lock(mutex_);
  if (failure_) throw Error(*failure_);
}

Json SharedProgram::ask(const Json& request) {
  const double seconds = is_ready_ ? settings_.program.timeout_seconds : settings_.start_seconds;
  std::string line = rewards::json_line(request);
  std::unique_lock lock(mutex_);
  const auto open = send(request.value(protocol_.id_field, int64_t{0}), std::move(line));
  Clock::time_point pinged;
  while (!open->answer) {
    if (failure_) throw CallFailure(CallFailure::Kind::kBroken, *failure_, suspects_);
    const auto probe = open->started + duration_of(kShareBeforeProbe * seconds);
    const auto deadline = open->started + duration_of(seconds);
    const auto now = Clock::now();
    if (now >= deadline) time_out(*open, probe, seconds);
    if (now >= probe && pinged < probe) {
      pinged = now;
      send_ping();
    }
    open->changed.wait_until(lock, now < probe ? probe : deadline);
  }
  return std::move(*open->answer);
}

/// The caller holds the lock, so that the lines go out in the order of `Request::order`.
std::shared_ptr<SharedProgram::Request> SharedProgram::send(int64_t id, std::string line) {
  auto request = std::make_shared<Request>();
  if (failure_) return request;
  request->order = ++sent_;
  request->started = Clock::now();
  require(open_.emplace(id, request).second, "two open requests have the id ", id);
  pipe_.send(std::move(line));
  return request;
}

void SharedProgram::send_ping() {
  if (!is_ready_ || protocol_.ping.is_null()) return;
  Json ping = protocol_.ping;
  const int64_t id = -sent_;
  ping[protocol_.id_field] = id;
  send(id, rewards::json_line(ping))->is_ping = true;
}

/// A request may be late only because another one has blocked the whole process. It is known to be
/// at fault if it is the only one, or if the program has still been answering others.
void SharedProgram::time_out(const Request& request, Clock::time_point probed, double seconds) {
  const bool is_responsive = request.overtaken >= probed;
  has_timed_out_ = true;
  is_stalled_ = !is_responsive && (!protocol_.ping.is_null() || !answers_out_of_order_);
  const int64_t calls = count_calls(sent_);
  const bool is_oldest = count_calls(request.order) == 1;
  throw CallFailure(CallFailure::Kind::kTimeout,
                    concat("the program did not answer within ", seconds, " s (",
                           is_ready_ ? "timeout_seconds" : "start_seconds", ")"),
                    is_responsive || calls == 1 ? 0
                    : is_oldest                 ? 1
                                                : calls);
}

int64_t SharedProgram::count_calls(int64_t up_to_order) const {
  return std::ranges::count_if(open_, [&](const auto& entry) {
    return !entry.second->is_ping && entry.second->order <= up_to_order;
  });
}

void SharedProgram::tell(const Json& message) { pipe_.send(rewards::json_line(message)); }

bool SharedProgram::is_usable() const {
  const std::scoped_lock lock(mutex_);
  return !failure_ && !is_stalled_;
}

bool SharedProgram::takes_new_episodes() const {
  const std::scoped_lock lock(mutex_);
  return !failure_ && !has_timed_out_;
}

std::string SharedProgram::trouble() const {
  const std::scoped_lock lock(mutex_);
  return failure_.value_or("a call has timed out");
}

void SharedProgram::end() { pipe_.end(/*gently=*/is_usable()); }

void SharedProgram::receive(std::string_view line) {
  const auto refuse = [&](const std::string& fault) {
    throw Error("the program wrote ", rewards::excerpt(line), ", which ", fault,
                "; anything but answers belongs on standard error");
  };
  std::optional<Json> message = rewards::parse_reply(line);
  if (!message || !message->is_object()) refuse("is not a JSON object in UTF-8");
  if (const auto reply =
          protocol_.reply_to_unasked ? protocol_.reply_to_unasked(*message) : std::nullopt) {
    if (reply->is_null()) return;
    require(pipe_.queued_bytes() < 8 * kMaxMessageBytes, "the program asks on without reading");
    return tell(*reply);
  }
  // The lines of a handshake may go without an id.
  const Json id = message->value(protocol_.id_field, is_ready_ ? Json() : Json(0));
  const std::scoped_lock lock(mutex_);
  const auto found = id.is_number_integer() ? open_.find(id.get<int64_t>()) : open_.end();
  if (found == open_.end()) refuse("has no '" + protocol_.id_field + "' that awaits an answer");
  const std::shared_ptr<Request> answered = std::move(found->second);
  open_.erase(found);
  const auto now = Clock::now();
  for (const auto& [other_id, other] : open_) {
    const bool is_earlier = other->order < answered->order;
    (is_earlier ? other->overtaken : other->started) = now;
    answers_out_of_order_ |= is_earlier;
  }
  is_stalled_ = false;
  answered->answer = std::move(*message);
  answered->changed.notify_one();
}

void SharedProgram::fail(const std::string& reason) {
  const std::scoped_lock lock(mutex_);
  if (failure_) return;
  failure_ = reason;
  suspects_ = std::max<int64_t>(1, count_calls(sent_));
  for (const auto& [id, request] : open_) request->changed.notify_one();
}

}  // namespace ebb::detail
